"""Each parameter and attribute is described once, here, and every estimator's docstring draws on it."""

import inspect
import textwrap
from typing import TypeVar

Class = TypeVar("Class", bound=type)

# A name, or "Estimator.name" where one differs: its type, and what it means.
_PARAMETERS = {
    "C": ("float", "The cost of a unit of loss. Larger fits the training rows more closely."),
    "Cs": ("array-like", "The values of C to try. By default the search finds its own."),
    "gammas": ("array-like", "The values of gamma to try. By default they follow the distances between rows."),
    "epsilons": ("array-like", "The values of epsilon to try. By default they follow the spread of y."),
    "cv": ("int, splitter or iterable", "As in GridSearchCV. None gives five shuffled folds, stratified for classes."),
    "scoring": ("str or callable", "As in GridSearchCV. None means accuracy, or R^2."),
    "criterion": (
        "{'cv', 'radius_margin', 'span', 'vc'}",
        "Choose by cross-validation, or by a risk bound without folds.",
    ),
    "Search.random_state": ("int or RandomState", "Seeds the default folds."),
    "Search.max_time": ("float", "The seconds after which to stop searching, warn, and refit the best cell so far."),
    "break_ties": ("bool", "Break tied votes by `decision_function`, and not in favour of the first class."),
    "cache_size": ("float", "The memory for kernel values, in MB."),
    "class_weight": ("dict or 'balanced'", "Multiplies the weights of each class's rows; 'balanced' evens them out."),
    "coef0": ("float", "The constant in the poly and sigmoid kernels."),
    "decision_function_shape": ("{'ovr', 'ovo'}", "Whether one-vs-one scores come by class or by pair."),
    "degree": ("int", "Of the poly kernel."),
    "device": ("{'cpu', 'cuda'}", "Where large kernel computations run. Prediction uses the CPU if there is no GPU."),
    "dual": ("bool or 'auto'", "Has no effect: the solver is chosen from the shape of the data."),
    "epsilon": ("float", "Errors up to this size cost nothing."),
    "fit_intercept": ("bool", "Without it, the hyperplane passes through the origin."),
    "gamma": ("float, 'scale' or 'auto'", "'scale' is 1 / (n_features * X.var()), and 'auto' is 1 / n_features."),
    "intercept_scaling": (
        "float",
        "None leaves the intercept unpenalised. A number penalises it as the weight of a constant feature of that "
        "value, as LIBLINEAR does.",
    ),
    "kernel": (
        "{'linear', 'poly', 'rbf', 'laplacian', 'sigmoid', 'precomputed'} or callable",
        "A function takes two collections of rows, and returns the matrix between them.",
    ),
    "loss": ("{'hinge', 'squared_hinge'}", "What a row with slack costs: C times the slack, or C times its square."),
    "LinearSVR.loss": ("{'epsilon_insensitive', 'squared_epsilon_insensitive'}", "The loss of a row outside the tube."),
    "max_iter": ("int", "The most solver steps for each machine; -1 for no limit. Reaching it warns."),
    "max_time": ("float", "The seconds after which to stop, warn and keep the model as it stands."),
    "multi_class": ("{'ovo', 'ovr'}", "A machine for each pair of classes, or for each class against the rest."),
    "LinearSVC.multi_class": (
        "{'ovr', 'crammer_singer'}",
        "A machine for each class, or one joint problem, which ignores `loss` and `penalty`.",
    ),
    "n_jobs": ("int", "Threads. None means all usable cores, or a joblib worker's share. It never changes the model."),
    "nu": ("float in (0, 1]", "At most this share of rows are errors, and at least this share are support vectors."),
    "penalty": ("{'l2', 'l1'}", "'l1' sets many coefficients to zero, and needs the squared hinge."),
    "probability": ("bool", "Calibrate `predict_proba` on held-out scores. `predict` then gives the likeliest class."),
    "random_state": ("int or RandomState", "Has no effect: every fit is deterministic."),
    "shrinking": ("bool", "On large problems, set aside the rows that cannot matter for now."),
    "tol": ("float", "The KKT violation to reach, in float64."),
    "verbose": ("bool", "Show a progress bar on standard error."),
    "warm_start": ("bool", "Start from the last fit's solution."),
}

_EVERY_ATTRIBUTES = """
certificate_ : Certificate
    How close the fit is to the optimum.
intercept_ : ndarray of shape (n_machines,)
coef_ : ndarray of shape (n_machines, n_features)
    For a linear kernel.
hyperplane_ : Hyperplane, or a tuple with one for each machine
    For a linear kernel.
n_iter_ : int or ndarray of shape (n_machines,)
n_features_in_ : int
feature_names_in_ : ndarray of shape (n_features_in_,)
    If X had column names."""

_KERNEL_ATTRIBUTES = """
support_ : ndarray of shape (n_SV,)
    The rows of X that are support vectors; for a classifier, class by class.
support_vectors_ : ndarray of shape (n_SV, n_features)
n_support_ : ndarray of shape (n_classes,) or (1,)
dual_coef_ : ndarray of shape (n_machines, n_SV)
    For one-vs-one, of shape (n_classes - 1, n_SV), in LIBSVM's layout."""

_SEARCH_ATTRIBUTES = """
cv_results_ : dict
    With GridSearchCV's keys. A cell that was dropped early has NaN for its other folds and for its mean.
best_params_ : dict
best_score_ : float
    For a risk bound, minus the bound.
best_estimator_ : estimator
    Fitted on all the rows.
timed_out_ : bool
    Whether `max_time` cut the search short."""


def documented(cls: Class) -> Class:
    """Append the Parameters and Attributes sections to an estimator's docstring."""
    parameters, lines = inspect.signature(cls).parameters, []
    family = "Search" if "Cs" in parameters else cls.__name__
    for name, parameter in parameters.items():
        kind, meaning = _PARAMETERS.get(f"{family}.{name}") or _PARAMETERS[name]
        lines += [
            f"{name} : {kind}, default={parameter.default!r}",
            textwrap.indent(textwrap.fill(meaning, 100), "    "),
        ]
    attributes = _EVERY_ATTRIBUTES + _KERNEL_ATTRIBUTES * ("kernel" in parameters)
    attributes = _SEARCH_ATTRIBUTES if family == "Search" else attributes
    sections = inspect.cleandoc(cls.__doc__ or ""), "", "Parameters", "-" * 10, *lines, "", "Attributes", "-" * 10
    cls.__doc__ = "\n".join(sections) + attributes
    return cls
