"""The scores of linear machines on new rows."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.gram import Floats
from margent.kernels.layout import row_ranges
from margent.kernels.sparse_rows import Entries, used_columns, with_columns
from margent.runtime.compile import compiled, read_only
from margent.runtime.threads import each
from margent.simd.functions import fma
from margent.simd.vector import lanes, load_first, splat, store_first

_NARROW = 2**20  # columns


@compiled
def _score_sparse(X: Entries, by_feature: NDArray, first_row: int, out: NDArray) -> None:
    machines = out.shape[1]
    for row in range(len(out)):
        entries = range(np.uint64(X.indptr[first_row + row]), np.uint64(X.indptr[first_row + row + 1]))
        for lane in range(0, machines, lanes(out, 1)):
            sums = splat(out, 0, 1)
            for at in entries:
                weights = load_first(by_feature, X.indices[at] * machines + lane, 1, machines - lane)
                sums = fma(weights, X.values[at], sums)
            store_first(out, row * machines + lane, sums, machines - lane)


def linear_scores(X: Any, normals: Any, threads: int) -> Floats:
    """X @ normals.T. Either may be sparse."""
    if sp.issparse(X) and sp.issparse(normals) and X.shape[1] == normals.shape[1] > _NARROW + X.nnz + normals.nnz:
        used = used_columns(normals := normals.tocsr())  # a product would take memory in proportion to the width
        X, normals = with_columns(X, used), with_columns(normals, used)
    is_by_feature = isinstance(normals, np.ndarray) and normals.flags.f_contiguous and normals.dtype == np.float64
    if not (sp.issparse(X) and is_by_feature and normals.shape[1] == X.shape[1]):
        with np.errstate(over="ignore", invalid="ignore"):
            scores = X @ normals.T
        return np.ascontiguousarray(scores.toarray() if sp.issparse(scores) else scores)
    entries, by_feature, scores = Entries.of(X), read_only(normals.T), np.empty((X.shape[0], len(normals)))
    spans = row_ranges(len(scores), 4 * X.data.size // len(scores))
    each(lambda span: _score_sparse(entries, by_feature, span.start, scores[span]), spans, threads)
    return scores
