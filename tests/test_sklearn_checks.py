"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from margent import SVC, SVCCV, SVDD, SVR, SVRCV, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

ESTIMATORS = [
    SVC(),
    SVC(kernel="linear"),
    SVC(multi_class="ovr"),
    SVC(kernel="precomputed"),
    SVC(loss="squared_hinge"),
    NuSVC(nu=0.3),
    SVR(),
    NuSVR(),
    OneClassSVM(),
    SVDD(),
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(penalty="l1"),
    LinearSVC(multi_class="crammer_singer"),
    LinearSVR(),
    SVCCV([1, 10], ["scale"]),
    SVRCV([1, 10], ["scale"], [0.1]),
]


def expected_failures(estimator):
    return {"check_class_weight_classifiers": "its weights make nu infeasible"} if isinstance(estimator, NuSVC) else {}


@pytest.mark.filterwarnings("ignore:nu=0.3 leaves no margin")  # true of some checks' random labels
@parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_check(estimator, check):
    check(estimator)
