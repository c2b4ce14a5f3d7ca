"""Time margent beside the fastest peer, each in a fresh process on all cores, and check its answer.

    python benchmarks/race.py DATA kernel large --json results.json     suites, or any cases, from cases.json

margent gets float64 input and default settings. Each peer gets its best dtype and cache size, however
inexact its answer. Needs scikit-learn, scikit-learn-intelex and margent in one environment.
"""

import argparse
import importlib
import json
import re
import statistics
import subprocess
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import optimality
from datasets import CASES, load
from sklearn.model_selection import GridSearchCV, StratifiedKFold

CONTENDERS = {  # module, input dtype, extra parameters
    "margent": ("margent", np.float64, {}),
    "sklearn": ("sklearn.svm", np.float64, {"cache_size": 2000}),
    "liblinear": ("sklearn.svm", np.float64, {"random_state": 0}),
    "onedal": ("sklearnex.svm", np.float32, {}),
    "onedal-cache": ("sklearnex.svm", np.float32, {"cache_size": 4000}),
}
TOL = 1e-3


def build(who, case):
    module, _, extra = CONTENDERS[who]
    module, params = importlib.import_module(module), case["params"]
    if case["model"] != "SVCCV":
        return getattr(module, case["model"])(**params, **extra)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    if who == "margent":
        return module.SVCCV(**params, cv=folds)
    grid = {"C": params["Cs"], "gamma": params["gammas"]}
    return GridSearchCV(module.SVC(**extra), grid, cv=folds, n_jobs=-1 if who == "sklearn" else None)


def best_time(action, budget=4.0):
    """The fastest of up to five runs; one run where it takes longer than the budget."""
    times = []
    while len(times) < 5 and sum(times) < budget:
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def memory_mb(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(folder, who, case):
    X, y, X_test, y_test = load(folder, case)
    given, given_test = X.astype(CONTENDERS[who][1]), X_test.astype(CONTENDERS[who][1])
    model, params, kind = build(who, case), case["params"], case["model"]
    if who == "margent":  # compiles once per machine; timed apart, as the first fit
        few = np.random.default_rng(0).permutation(len(y))[:2000]
        build(who, case).fit(given[few], y[few]).predict(given[few])
    Path("/proc/self/clear_refs").write_text("5")
    before = memory_mb("VmRSS")
    result = {"fit": best_time(lambda: model.fit(given, y)), "mb": memory_mb("VmHWM") - before}
    result["predict"] = best_time(lambda: model.predict(given_test), budget=1.0)
    result["score"] = (
        np.mean(model.predict(given_test) > 0) if kind == "OneClassSVM" else model.score(given_test, y_test)
    )
    if kind == "SVCCV":
        cells = zip(model.cv_results_["params"], model.cv_results_["mean_test_score"], strict=True)
        result["cells"] = [score for _, _, score in sorted((p["C"], p["gamma"], s) for p, s in cells)]
    if kind.startswith("Linear") or params.get("kernel") == "linear":
        loss = {} if kind.startswith("Linear") else {"loss": "hinge"}
        result["objective"] = optimality.linear_objective(model, X, y, params | loss)
    if kind != "SVCCV" and not kind.startswith("Linear"):
        result["kkt"] = optimality.violation(kind, model, X, y, params)
        if who == "margent":
            result["score_error"] = optimality.score_error(model, X, y, params)
    return result


def in_fresh_process(folder, who, name):
    child = subprocess.run([sys.executable, __file__, folder, name, "--measure", who], capture_output=True, text=True)
    if child.returncode:
        sys.exit(f"{child.stderr}\n{who} failed on {name}: {child.stderr.strip().splitlines()[-1:]}")
    return json.loads(child.stdout.splitlines()[-1])


def fault(ours, peer):
    if not ours.get("kkt", 0) <= 1.05 * TOL:
        return "tol does not hold in float64"
    if not ours.get("score_error", 0) <= 1e-6:
        return "scores disagree with the public attributes"
    if "objective" in ours:
        return None if ours["objective"] <= peer["objective"] * (1 + TOL) else "objective above the peer's"
    if "cells" in ours:
        return None if np.allclose(ours["cells"], peer["cells"], atol=0.003) else "grid scores differ"
    return None if abs(ours["score"] - peer["score"]) <= 0.003 else "test score differs"


def show(name, who, r):
    exactness = "".join(f"  {key} {r[key]:{form}}" for key, form in (("kkt", ".1e"), ("objective", ".6g")) if key in r)
    line = f"{name:20}{who:13}fit {r['fit']:8.3f} s  predict {r['predict']:7.4f} s"
    line += f"  {r['mb']:5.0f} MB  score {r['score']:.4f}"
    print(line + exactness, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of data sets")
    parser.add_argument("names", nargs="+")
    parser.add_argument("--json", type=Path, help="where to keep the results, for summary.py")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    args = parser.parse_args()
    names = [name for name, case in CASES.items() if name in args.names or case["suite"] in args.names]
    if not names:
        parser.error(f"no such case or suite; the cases are {', '.join(CASES)}")
    if args.measure:
        warnings.simplefilter("ignore")
        return print(json.dumps(measure(args.data, args.measure, CASES[names[0]]), default=float))
    fits, predicts, everything, faults = {}, {}, {}, []
    for name in names:
        contenders = ["margent", *CASES[name]["peers"]]
        results = {who: in_fresh_process(args.data, who, name) for who in contenders}
        for who, result in results.items():
            show(name, who, result)
        everything[name] = dict(results)
        ours, peers = results.pop("margent"), list(results.values())
        fits[name], predicts[name] = (min(p[key] for p in peers) / ours[key] for key in ("fit", "predict"))
        if problem := fault(ours, min(peers, key=lambda p: p.get("objective", 0))):
            faults.append(f"{name}: {problem}")
        print(f"{'':20}ratio        fit {fits[name]:8.1f} x  predict {predicts[name]:7.1f} x  {problem or ''}")
    if args.json:
        args.json.write_text(json.dumps(everything))
    if fits:
        fit, predict = statistics.geometric_mean(fits.values()), statistics.geometric_mean(predicts.values())
        worst = min(fits, key=fits.get)
        print(f"fit {fit:.1f}x (worst {fits[worst]:.1f}x, {worst}), predict {predict:.1f}x", *faults, sep="; ")
        sys.exit(bool(faults))


if __name__ == "__main__":
    main()
