"""svm-scale."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.sparse as sp

from margent.formats.libsvm_data import WIDTH, format_pairs
from margent.formats.libsvm_range import Limits, Ranges, stretched
from margent.kernels.sparse_rows import used_columns, with_columns
from margent.workflows.libsvm.problem import Problem

_VALUES_PER_CHUNK = 2**20


def find_ranges(problem: Problem, limits: Limits, target_limits: Limits | None) -> Ranges:
    features = used_columns(problem.matrix)
    least = most = np.zeros(0)
    if features.size:
        matrix = with_columns(problem.matrix, features).tocsc()
        least, most = matrix.min(axis=0).toarray().ravel(), matrix.max(axis=0).toarray().ravel()
    target = None if target_limits is None else (target_limits, (problem.y.min(), problem.y.max()))
    varies = least != most
    return Ranges(limits, features[varies], least[varies], most[varies], target)


def restored_ranges(path: str, own: Ranges, warn: Callable[[str], None]) -> Ranges:
    """Those in the file, with the data's `own` for the target if the file has none."""
    ranges = Ranges.read(path)
    if unknown := sorted(set(own.features.tolist()) - set(ranges.features.tolist())):
        warn(f"{len(unknown)} features, from index {unknown[0]}, are not in {path}, and are scaled to 0")
    return ranges._replace(target=ranges.target or own.target)


def scaled_lines(problem: Problem, ranges: Ranges) -> Iterator[str]:
    """Features that the ranges do not name become zero."""
    y = problem.y if ranges.target is None else stretched(problem.y, *ranges.target[1], ranges.target[0])
    matrix = with_columns(problem.matrix, ranges.features)
    scaled_zeros = stretched(np.zeros(ranges.features.size), ranges.least, ranges.most, ranges.limits)
    height = max(1, _VALUES_PER_CHUNK // (int(np.count_nonzero(scaled_zeros)) + 100))
    for start in range(0, y.size, height):
        part = matrix[start : start + height]
        part.data = stretched(part.data, ranges.least[part.indices], ranges.most[part.indices], ranges.limits)
        if scaled_zeros.any():
            everywhere = sp.csr_array(np.ones((part.shape[0], 1))) @ sp.csr_array(scaled_zeros[None])
            where_given = sp.csr_array((scaled_zeros[part.indices], part.indices, part.indptr), shape=part.shape)
            part = ((everywhere - where_given) + part).sorted_indices()
        part.eliminate_zeros()
        part = sp.csr_array((part.data, ranges.features[part.indices], part.indptr), shape=(part.shape[0], WIDTH))
        for label, pairs in zip(y[start : start + height].tolist(), format_pairs(part, "%d:%g "), strict=True):
            yield f"{label:.17g} {pairs}\n"
