"""A fit on two one-thread workers beside the local fit on two threads, with what travelled.

python benchmarks/cluster.py DATA covtype
"""

import sys
import time
from collections import Counter
from pathlib import Path

import dask.array as da
import numpy as np
from datasets import CASES, load
from distributed import Client

from margent import SVC
from margent.kernels.cluster_gram import RemoteRows


def counted(tally, by_piece):
    def wrapper(self, function, pieces, rows, *shared):
        start = time.perf_counter()
        result, kind = by_piece(self, function, pieces, rows, *shared), "rounds" if shared else "fetches"
        sent = 4 * rows.size + len(pieces) * sum(own.nbytes for own in shared if isinstance(own, np.ndarray))
        tally[kind].update(count=1, seconds=time.perf_counter() - start, rows=rows.size, sent=sent, back=result.nbytes)
        return result

    return wrapper


def timed(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return f"{time.perf_counter() - start:.2f} s, dual {model.certificate_.dual:.8g}"


if __name__ == "__main__":
    case, tally = CASES[sys.argv[2]], {"rounds": Counter(), "fetches": Counter()}
    X, y, _, _ = load(Path(sys.argv[1]), case)
    model = SVC(**case["params"], n_jobs=2).fit(X[:6000], y[:6000])
    print("local:", timed(model, X, y))
    with Client(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as client:
        rows = client.persist(da.from_array(X, chunks=(len(X) // 8, -1)))
        model.fit(rows[:12000], y[:12000])  # the workers load the compiled code
        RemoteRows.by_piece = counted(tally, RemoteRows.by_piece)
        print("cluster:", timed(model, rows, y))
    for kind, own in tally.items():
        print(own["count"], kind, "with, on average,", {key: round(own[key] / own["count"], 4) for key in own})
