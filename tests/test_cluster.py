"""Dask, with real worker processes on loopback."""

import os
import signal
from pathlib import Path

import dask.array as da
import joblib
import numpy as np
import psutil
import pytest
from commands import as_csv, people, run
from distributed import Client, get_task_stream
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, svc_measures

from margent import SVC, SVCCV, SVDD, SVR, NuSVC
from margent.kernels import cluster_gram
from margent.kernels.cluster_gram import remote_rows


def test_with_no_client_a_local_cluster_serves():
    X, y = blobs(100)
    assert_allclose(
        SVC().fit(da.from_array(X, 30), y).decision_function(X), SVC().fit(X, y).decision_function(X), atol=1e-9
    )


def test_the_local_cluster_listens_to_this_machine_alone():
    def listening():
        return {own.laddr for own in psutil.Process().net_connections() if own.status == psutil.CONN_LISTEN}

    before = listening()
    with remote_rows(da.ones((50, 3))):
        assert {address.ip for address in listening() - before} <= {"127.0.0.1"}


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as client:
        yield client


def uneven(X):
    return da.from_array(X, chunks=((7, 0, len(X) // 3, 0, len(X) - 7 - len(X) // 3), (1, X.shape[1] - 1)))


@pytest.mark.parametrize(("rows", "classes", "kernel"), [(9000, 2, "rbf"), (1500, 3, "laplacian"), (2000, 2, "linear")])
def test_a_dask_array_trains_the_exact_machine(client, rows, classes, kernel):
    (X, y), weights = blobs(rows, classes, 14), 1.0 + np.arange(rows) % 3
    model = SVC(kernel=kernel).fit(uneven(X), da.from_array(y, 500), weights)
    assert svc_measures(model, X, y, weights)[:, 0].max() <= model.tol
    assert model.certificate_.dual == pytest.approx(SVC(kernel=kernel).fit(X, y, weights).certificate_.dual, rel=1e-5)
    for method in (model.predict, model.decision_function):
        lazy = method(uneven(X))
        assert isinstance(lazy, da.Array)
        assert_allclose(lazy.compute(), method(X), atol=1e-12)


@pytest.mark.parametrize("model", [SVR(tol=1e-6), NuSVC(tol=1e-6, probability=True), SVDD(tol=1e-6)], ids=repr)
def test_the_other_machines(client, model):
    X, y = blobs(700)
    expected = model.fit(X, y).certificate_.dual
    assert model.fit(uneven(X), y).certificate_.dual == pytest.approx(expected, rel=1e-6)


def test_most_rows_never_travel(client, monkeypatch):
    (X, y), fetched, by_piece = blobs(60_000, spread=5), [], cluster_gram.RemoteRows.by_piece

    def counting(self, function, pieces, rows, *shared):
        fetched.extend([] if shared else rows)
        return by_piece(self, function, pieces, rows, *shared)

    monkeypatch.setattr(cluster_gram.RemoteRows, "by_piece", counting)
    assert SVC().fit(uneven(X), y).certificate_.converged
    assert len(set(fetched)) < 12_000


def test_bad_rows_are_refused(client):
    X, y = blobs()
    X[40, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        SVC().fit(uneven(X), y)


def test_pairs_and_cells_spread_over_the_workers(client):
    X, y = blobs(900, 5)
    for model, answer in ((SVC(), "dual_coef_"), (SVCCV(), "best_score_")):
        expected = getattr(model.fit(X, y), answer)
        with joblib.parallel_config(backend="dask"), get_task_stream() as tasks:
            assert_array_equal(getattr(model.fit(X, y), answer), expected)
        assert len(tasks.data) > 1


def test_the_command_line(client, folder):
    Path("data.csv").write_text(as_csv(people()), "utf-8")
    words = "fit", "data.csv", "--target", "kind", "--json"
    assert run(*words, "--scheduler", client.scheduler.address).json == run(*words).json


def test_a_worker_is_killed_in_mid_fit(client, monkeypatch):
    (X, y), calls, by_piece = blobs(9000, 2, 14), [], cluster_gram.RemoteRows.by_piece
    victim = next(iter(client.run(os.getpid).values()))

    def killing(*arguments):
        calls.append(1)
        if len(calls) == 6:
            os.kill(victim, signal.SIGKILL)
        return by_piece(*arguments)

    monkeypatch.setattr(cluster_gram.RemoteRows, "by_piece", killing)
    model = SVC().fit(uneven(X), y)
    assert len(calls) > 6
    assert svc_measures(model, X, y)[:, 0].max() <= model.tol
