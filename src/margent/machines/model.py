"""Fitted machines as plain, frozen data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from margent.kernels.callable_gram import WHOLE_CALLABLE_UP_TO, length, take
from margent.kernels.design import Design
from margent.kernels.device import Device
from margent.kernels.duplicates import first_equal_rows
from margent.kernels.expansion import Expansion
from margent.kernels.gram import Floats, Indices
from margent.kernels.kernel import Kernel
from margent.kernels.layout import Layout, Matrix
from margent.kernels.normals import linear_scores
from margent.kernels.sparse_rows import used_columns, with_columns
from margent.kernels.sweep import Weights
from margent.machines.samples import Coefficients, Samples

# Maps scores, and how far each may be off (by row, by machine), to labels; -1 where the doubt could change one.
Rule = Callable[[Floats, Floats, Floats], Indices]

_VALUES_PER_CHUNK = 2**22
_PLAIN_SUM_UP_TO = 1e8  # rounding then moves a score by 1e-8


@dataclass(frozen=True)
class Model:
    """Machine m scores a row x as sum(coefficient[v, m] * K(x, vectors[v])) + intercepts[m]."""

    kernel: Kernel
    support: Indices  # the training rows that are support vectors
    vectors: Any  # those rows; for a precomputed kernel, None
    coefficients: Coefficients  # whose `rows` count the support vectors
    intercepts: Floats
    normals: Any = None  # for a linear kernel, each machine's w: dense or sparse, as the vectors are
    sigmoids: Floats | None = None
    all_rows: Any = None  # a kernel function that saw all training rows at once gets them again, as in scikit-learn
    device: Device | None = None

    @classmethod
    def of(
        cls,
        kernel: Kernel,
        samples: Samples,
        coefs: Coefficients,
        intercepts: Floats,
        layout: Layout | None,
        sigmoids: Floats | None,
        normals: Any = None,
    ) -> "Model":
        """The model of coefficients that were found for rows centred as `layout` says. Vectors go class by class."""
        place = np.zeros(samples.first.size, np.intp)
        place[coefs.rows] = 1
        support = place.nonzero()[0]
        if samples.targets.dtype.kind == "i":
            support = support[samples.targets[support].argsort(kind="stable")]
        place[support] = np.arange(support.size)
        coefs = coefs._replace(rows=place[coefs.rows])
        vectors = None if kernel.function == "precomputed" else take(samples.X, support)
        is_whole = callable(kernel.function) and place.size <= WHOLE_CALLABLE_UP_TO
        all_rows = take(samples.X, np.arange(place.size)) if is_whole else None
        if kernel.function == "linear" and layout is not None:
            if normals is None:
                normals = _normals(layout.centred(vectors), coefs, intercepts.size)
            elif sp.issparse(vectors):
                normals = sp.csr_array(normals)
            if layout.centre_columns.size:
                intercepts = intercepts - normals[:, layout.centre_columns] @ layout.centre_values
        return cls(kernel, support, vectors, coefs, intercepts, normals, sigmoids, all_rows)

    def on(self, device: Device | None) -> "Model":
        """The same model, which scores large batches on the device."""
        if device is None:
            return self
        if "_twin" not in vars(self):
            self.__dict__["_twin"] = replace(self, device=device)
        return vars(self)["_twin"]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def scores(self, X: Any, threads: int, then: Callable[[Floats], Floats] = lambda scores: scores) -> Floats:
        """In float64, with a column for each machine. `then` sees them a chunk of rows at a time."""
        return _joined([then(self._scores(chunk, threads)) for chunk in self._chunks(X)])

    def labels(self, X: Any, rule: Rule, threads: int) -> Indices:
        """What the rule makes of the float64 scores, which are computed only where float32 leaves it in doubt."""
        return _joined([self._labels(chunk, rule, threads) for chunk in self._chunks(X)])

    def _chunks(self, X: Any) -> Iterator[Any]:
        is_densified = self.normals is None and self._expansion.densifies
        features = X.shape[1] if self.kernel.has_coordinates and (is_densified or not sp.issparse(X)) else 0
        count, size = length(X), max(256, _VALUES_PER_CHUNK // (self.intercepts.size + features))
        if count <= size:
            yield X
        else:
            yield from (X[start : start + size] for start in range(0, count, size))

    def _scores(self, X: Any, threads: int) -> Floats:
        scores = self._expansion.sums(X, threads) if self.normals is None else linear_scores(X, self.normals, threads)
        scores += self.intercepts
        if not np.isfinite(scores).all():
            raise self.kernel.overflow()
        return scores

    def _labels(self, X: Any, rule: Rule, threads: int) -> Indices:
        rough, no_doubt = self._expansion.rough_sums(X, threads) if self.normals is None else None, np.zeros(0)
        if rough is None:
            return rule(self._scores(X, threads), no_doubt, no_doubt)
        labels = rule(np.add(rough.sums, self.intercepts, out=rough.sums), rough.row_doubt, rough.output_doubt)
        unsure = (labels < 0).nonzero()[0]
        if unsure.size:
            labels[unsure] = rule(self._scores(X[unsure], threads), no_doubt, no_doubt)
        return labels

    @cached_property
    def _expansion(self) -> Expansion:
        vectors, (rows, machines, values) = self.support if self.vectors is None else self.vectors, self.coefficients
        if self.all_rows is not None:
            vectors, rows = self.all_rows, self.support[rows]
        if self.kernel.has_coordinates and rows.size:  # equal vectors are evaluated once
            count = self.support.size
            distinct, merged = np.unique(
                first_equal_rows(vectors, np.zeros(count), np.ones(count, bool), 1), return_inverse=True
            )
            vectors, rows = vectors[distinct] if distinct.size < count else vectors, merged[rows]
        matrix = sp.csr_array((values, (rows, machines)), shape=(length(vectors), self.intercepts.size))
        weights = Weights(matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp), matrix.data)
        return Expansion(self.kernel, vectors, weights, self.intercepts.size, self.device)


def _normals(vectors: Matrix, coefs: Coefficients, machines: int) -> Any:
    """Each machine's w. Where its terms are so large that a plain sum would lose it, they are summed with care."""
    matrix = sp.csr_array((coefs.values, (coefs.machines, coefs.rows)), shape=(machines, vectors.shape[0]))
    largest = abs(vectors.data if sp.issparse(vectors) else vectors).max(initial=0)
    if abs(coefs.values).sum() / machines * largest * largest < _PLAIN_SUM_UP_TO:
        return matrix @ vectors
    columns = used_columns(vectors) if sp.issparse(vectors) else None
    design = Design.as_it_is(vectors if columns is None else with_columns(vectors, columns), 1)
    spans = map(slice, matrix.indptr[:-1], matrix.indptr[1:])
    rows = matrix.indices.astype(np.intp)
    normals = (design.combine(rows[span], matrix.data[span]) for span in spans)
    if columns is None:
        return np.array(list(normals))
    narrow = sp.vstack([sp.csr_array(normal[None]) for normal in normals], format="csr")
    return sp.csr_array((narrow.data, columns[narrow.indices], narrow.indptr), shape=(machines, vectors.shape[1]))


def _joined(parts: list[NDArray]) -> NDArray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
