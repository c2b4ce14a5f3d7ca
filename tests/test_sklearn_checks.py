"""scikit-learn's own checks of an estimator."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from margent import SVC


@parametrize_with_checks([SVC(), SVC(kernel="linear"), SVC(multi_class="ovr"), SVC(kernel="precomputed")])
def test_check(estimator, check):
    check(estimator)
