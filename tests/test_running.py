"""Limits, warm starts, threads, forks and the user's arrays."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, svc_measures
from sklearn.exceptions import ConvergenceWarning

from margent import SVC
from margent.runtime.threads import each, thread_count


@pytest.mark.parametrize("data", [blobs(200), blobs(1500, 3), blobs(8000)])
@pytest.mark.parametrize("limit", [{"max_iter": 7}, {"max_time": 1e-9}])
def test_stopping_early_warns_and_is_certified_as_such(data, limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model = SVC(**limit).fit(*data)
    assert not model.certificate_.converged
    assert model.fit_status_ == 1
    assert (model.n_iter_ == limit.get("max_iter", 0)).all()
    assert model.certificate_.kkt_violation == pytest.approx(svc_measures(model, *data)[:, 0].max())
    assert model.predict(data[0]).shape == data[1].shape


@pytest.mark.parametrize("data", [blobs(300), blobs(1500, 3), blobs(6000)])
def test_warm_start_saves_steps_and_stays_right(data):
    model = SVC(warm_start=True).fit(*data)
    cold_steps = model.n_iter_.sum()
    assert model.fit(*data).n_iter_.sum() <= cold_steps / 10
    for C in (1.3, 0.2, 30):
        assert svc_measures(model.set_params(C=C).fit(*data), *data)[:, 0].max() <= model.tol
    for other in (blobs(len(data[1]), 3, seed=5), blobs(40, 2, features=7)):
        assert svc_measures(model.fit(*other), *other)[:, 0].max() <= model.tol


def test_verbose_shows_progress(capsys):
    SVC(verbose=True).fit(*blobs(5000))
    assert "100%" in capsys.readouterr().err


def test_ctrl_c_interrupts_a_fit_and_leaves_the_old_model():
    rng = np.random.default_rng(0)
    X, y = blobs()
    model = SVC(C=1000, gamma=1.0).fit(X, y)
    before, noise = model.decision_function(X), (rng.normal(size=(200_000, 8)), rng.integers(3, size=200_000))
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*noise)
    assert_array_equal(model.decision_function(X), before)


def scores_of_a_fit(_=None):
    X, y = blobs(4000, 3)
    return SVC(n_jobs=2).fit(X, y).decision_function(X)


def test_concurrent_fits():
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(scores_of_a_fit, range(8)):
            assert_array_equal(scores, scores_of_a_fit())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fit_after_fork():
    expected = scores_of_a_fit()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(scores_of_a_fit).get(120), expected)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_workers_do_not_oversubscribe(backend, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert thread_count(None) == joblib.cpu_count()
    workers = max(2, joblib.cpu_count())
    assert joblib.Parallel(workers, backend=backend)(joblib.delayed(thread_count)(None) for _ in range(2)) == [1, 1]


def test_a_helpers_error_reaches_the_caller():
    assert each(lambda item: item * 2, range(50), 3) == list(range(0, 100, 2))
    with pytest.raises(ZeroDivisionError):
        each(lambda item: 1 / (item - 30), range(50), 3)


@pytest.mark.parametrize("container", [np.array, sp.csr_matrix])
def test_the_users_arrays_are_neither_changed_nor_kept(container):
    rows, y = blobs(700)
    X, weights = container(rows), np.linspace(-1, 2, 700)
    arrays = [y, weights, *((X.data, X.indices, X.indptr) if sp.issparse(X) else (X,))]
    for array in arrays:
        array.flags.writeable = False
    model = SVC().fit(X, y, weights)
    before = model.decision_function(X)
    for array in arrays:
        array.flags.writeable = True
        array[:] = 0
    assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(rows), before)


def test_memory_stays_near_cache_size():
    X, y = blobs(12_000, 3, features=80, spread=0.5)
    SVC().fit(X[:900], y[:900])
    tracemalloc.start()
    SVC(cache_size=20).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 2**20 + 4 * X.nbytes


def test_code_for_a_generic_cpu_gives_the_same_scores(tmp_path):
    X, y = blobs(700, 3, features=21)
    np.savez(tmp_path / "data.npz", X=X, y=y)
    script = (
        "import numpy as np, margent; X, y = np.load('data.npz').values();"
        "np.save('scores.npy', margent.SVC(tol=1e-5).fit(X, y).decision_function(X))"
    )
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True
    )
    assert_allclose(np.load(tmp_path / "scores.npy"), SVC(tol=1e-5).fit(X, y).decision_function(X), atol=1e-4)
