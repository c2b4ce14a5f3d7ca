"""The GPU's array code, on NumPy everywhere and on CuPy where there is a GPU."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from commands import run
from numpy.testing import assert_allclose, assert_array_equal
from reference import KERNELS, blobs, kernel_of, sparse_blobs, svc_measures

from margent import SVC, SVCCV, SVDD, SVR, NuSVC, NuSVR, OneClassSVM
from margent.kernels import device

GPU = device.device_if_present("cuda")


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.skipif(not GPU, reason="needs a GPU"))])
def downloads(request, monkeypatch):
    """Sends every job to a device with little memory, and lists what comes back from it."""
    seen, real = [], GPU if request.param == "cupy" else device.Device(np, np.asarray, int)

    def to_host(array):
        seen.append(array.shape)
        return real.to_host(array)

    monkeypatch.setattr(device, "_cuda", lambda: device.Device(real.xp, to_host, lambda: 2**25, 0))
    return seen


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("data", [blobs(4500, 2, 5), sparse_blobs(900, 40, 0.1, 3)])
def test_tol_holds_in_float64_and_scores_are_float64(downloads, kernel, data):
    X, y = data
    model = SVC(kernel=kernel, coef0=0.3, device="cuda", decision_function_shape="ovo").fit(sp.csr_array(X), y)
    assert downloads or kernel == "linear"
    assert svc_measures(model, X, y)[:, 0].max() <= model.tol
    scores, labels = model.decision_function(X), model.predict(X)
    assert_allclose(model.set_params(device="cpu").decision_function(X), scores, atol=1e-9)
    assert_array_equal(model.predict(X), labels)


@pytest.mark.parametrize("make", [NuSVC, SVR, NuSVR, OneClassSVM, SVDD])
def test_every_machine(downloads, make):
    X, y = blobs(800)
    there, here = (make(device=name, tol=1e-6).fit(X, y) for name in ("cuda", "cpu"))
    assert downloads
    assert there.certificate_.dual == pytest.approx(here.certificate_.dual, rel=1e-6)


def test_far_clusters_keep_their_digits(downloads):
    X, y = blobs(700)
    X[::3, 0] += 1e8
    model = SVC(gamma=0.5, device="cuda").fit(X, y)
    expected = kernel_of(model, X, model.support_vectors_) @ model.dual_coef_[0] + model.intercept_
    assert_allclose(model.decision_function(X), expected, atol=1e-10)


def test_a_search(downloads):
    there, here = (SVCCV([1, 10], [0.1, 1], cv=3, device=name).fit(*blobs(1200, 3)) for name in ("cuda", "cpu"))
    assert downloads
    assert_allclose(there.cv_results_["mean_test_score"], here.cv_results_["mean_test_score"], atol=0.002)


def test_the_model_predicts_without_a_gpu(downloads, monkeypatch):
    X, y = blobs(700)
    model = SVC(device="cuda").fit(X, y)
    expected, stored = model.predict(X), pickle.dumps(model)
    monkeypatch.setattr(device, "_cuda", lambda: "there is none")
    assert_array_equal(pickle.loads(stored).predict(X), expected)


@pytest.mark.skipif(not GPU, reason="needs a GPU")
def test_cupy_input():
    X, y = blobs(700)
    model = SVC(device="cuda").fit(GPU.xp.asarray(X), GPU.xp.asarray(y))
    assert_array_equal(model.predict(GPU.xp.asarray(X)), SVC().fit(X, y).predict(X))


@pytest.mark.skipif(bool(GPU), reason="has a GPU")
def test_without_a_gpu_the_error_says_what_to_install(folder):
    with pytest.raises(ValueError, match="Install"):
        SVC(device="cuda").fit(*blobs())
    assert "Install" in run("predict", "model", "data", "--device", "cuda", fails=True).err
