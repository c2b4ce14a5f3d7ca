"""Turn race.py's results into the table and the chart of docs/performance.md.

python benchmarks/summary.py results.json docs/images/speed.png
"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from datasets import CASES

PEERS = {"sklearn": "scikit-learn", "liblinear": "LIBLINEAR", "onedal": "oneDAL", "onedal-cache": "oneDAL"}


def main(results, chart):
    ratios = {}
    print("| Suite | Case | Fit, s | Fastest peer, s | Fit | Predict | KKT | Peer's KKT |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, peers in json.loads(Path(results).read_text()).items():
        ours, suite = peers.pop("margent"), CASES[name]["suite"]
        who, peer = min(peers.items(), key=lambda item: item[1]["fit"])
        fit, predict = (min(own[key] for own in peers.values()) / ours[key] for key in ("fit", "predict"))
        ratios.setdefault(suite, {})[name] = fit, predict
        kkt = " | ".join(f"{own['kkt']:.1e}" if "kkt" in own else "" for own in (ours, peer))
        seconds = f"{ours['fit']:.3g} | {PEERS[who]} {peer['fit']:.3g}"
        print(f"| {suite} | {name} | {seconds} | {fit:.1f}x | {predict:.1f}x | {kkt} |")

    _, ax = plt.subplots(figsize=(7, 1 + 0.2 * sum(map(len, ratios.values()))), layout="constrained")
    for suite, own in ratios.items():
        fits, predicts = zip(*own.values(), strict=True)
        mean = statistics.geometric_mean(fits)
        print(f"{suite}: fit {mean:.1f}x, worst {min(fits):.1f}x, predict {statistics.geometric_mean(predicts):.1f}x")
        bars = ax.barh(list(own), [fit - 1 for fit in fits], left=1, label=f"{suite}: {mean:.1f}x")
        ax.bar_label(bars, [f"{fit:.1f}" for fit in fits], padding=2, fontsize=8)
    ax.set(xscale="log", xlabel="times faster than the fastest peer, to fit", xlim=(1, 1000))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.margins(y=0.01)
    ax.invert_yaxis()
    ax.legend(title="geometric mean", frameon=False)
    ax.spines[["top", "right"]].set_visible(False)
    plt.savefig(chart, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
