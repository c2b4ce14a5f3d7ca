"""Time and peak memory of each job on a usual input and on ten times as much, under a cap; then inputs past the limits.

python benchmarks/memory.py [PATTERN]
"""

import contextlib
import multiprocessing
import re
import resource
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from race import memory_mb
from sweep import blobs, values, words
from tasks import fit_command, libsvm_tool, mapping, predict_command

import margent

CAP = 3 * 2**30  # bytes that a process may reserve for data


def fitting(name, data, **params):
    return partial(getattr(margent, name)(**params).fit, *data)


def predicting(rows, classes, method):
    model = margent.SVC(probability=True).fit(*blobs(3000, 20, classes, 6))
    return partial(getattr(model, method), blobs(rows)[0])


def widened(features):
    X, y = words(4000, 2)
    return sp.csr_array((X.data, X.indices * np.int64(features) // 200_000, X.indptr), shape=(4000, features)), y


def bounds(rows):
    data = blobs(rows, spread=5)
    return partial(margent.risk_bounds, margent.SVC().fit(*data), *data)


def table(text):
    Path("data").write_text(text)
    return partial(margent.fit_table, "data", "y")


JOBS = {  # the usual size, and what makes the job for a size
    "`SVC.fit`, rows": (20_000, lambda n: fitting("SVC", blobs(n, spread=5))),
    "`SVC.fit`, features": (500, lambda n: fitting("SVC", blobs(3000, n))),
    "`SVC.fit`, sparse features": (10**6, lambda n: fitting("SVC", widened(n))),
    "`SVC.fit`, classes of 20 rows": (50, lambda n: fitting("SVC", blobs(20 * n, 20, n, 6))),
    "`SVR.fit`, rows": (5000, lambda n: fitting("SVR", values(n))),
    "`LinearSVC.fit`, rows": (200_000, lambda n: fitting("LinearSVC", blobs(n))),
    "`SVCCV.fit`, rows": (3000, lambda n: fitting("SVCCV", blobs(n, spread=5))),
    "`predict_proba` of 30 classes, rows": (20_000, lambda n: predicting(n, 30, "predict_proba")),
    "`risk_bounds`, rows": (5000, bounds),
    "`margent fit`, rows": (10_000, lambda n: fit_command(n, 20)[0]),
    "`margent predict`, rows": (200_000, lambda n: predict_command(n, 20)[0]),
    "`margent-svm-scale`, rows": (20_000, lambda n: libsvm_tool("scale", partial(blobs, n))[0]),
    "`margent predict`, pixels": (4 * 10**6, lambda n: mapping(int(n**0.5))[0]),
}
PAST_THE_LIMITS = {
    "20,000 classes in pairs": lambda: fitting("SVC", (blobs(40_000)[0], np.arange(40_000) // 2)),
    "5,000 labels in a table": lambda: table("x,y\n" + "".join(f"{k % 7},a{k}\n" for k in range(5000))),
    "300,000 columns": lambda: table("y" + "".join(f",x{k}" for k in range(300_000)) + ("\n0" + ",1" * 300_000) * 3),
    "a line of 200 MB": lambda: table("x,y\n" + "1" * 200 * 2**20),
}


def measure(prepare, results):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        job = prepare()
        resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
        Path("/proc/self/clear_refs").write_text("5")
        before, start, outcome = memory_mb("VmRSS"), time.perf_counter(), ""
        try:
            job()
        except (ValueError, MemoryError) as error:
            outcome = f": {type(error).__name__}"
        results.put(f"{time.perf_counter() - start:.2g} s, {memory_mb('VmHWM') - before:.0f} MB{outcome}")


def in_child(prepare):
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=measure, args=(prepare, results))
    child.start()
    child.join()
    return "crashed" if results.empty() else results.get()


if __name__ == "__main__":
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    print("| Job | Usual size | Usual | Ten times the size |\n|---|--:|--:|--:|")
    for title, (size, prepare) in JOBS.items():
        if re.search(pattern, title):
            in_child(partial(prepare, size))  # compiles
            usual, tenfold = (in_child(partial(prepare, factor * size)) for factor in (1, 10))
            print(f"| {title} | {size:,} | {usual} | {tenfold} |", flush=True)
    for title, prepare in PAST_THE_LIMITS.items():
        if re.search(pattern, title):
            print(f"{title}: {in_child(prepare)}", flush=True)
