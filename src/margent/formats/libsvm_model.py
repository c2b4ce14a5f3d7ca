"""LIBSVM's model files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import scipy.sparse as sp

from margent.formats.files import PathLike, encoding_of, lines_of, writing
from margent.formats.libsvm_data import WIDTH, format_pairs, joined, parse_blocks
from margent.kernels.gram import Floats, Indices
from margent.kernels.kernel import PARAMETERS, Kernel
from margent.machines.model import Model
from margent.machines.samples import Coefficients
from margent.machines.schemes import layout_rows

SVM_TYPES = ("c_svc", "nu_svc", "one_class", "epsilon_svr", "nu_svr")
KERNEL_TYPES = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
_FIELDS = (
    "svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label", "nr_sv",
    "probA", "probB", "prob_density_marks",
)  # fmt: skip
DENSITY_MARKS = 10


@dataclass(frozen=True)
class LibsvmModel:
    """In every pair of `labels` the first is positive, and a score is the sum less `rho`."""

    svm_type: str
    kernel: Kernel
    rho: Floats
    coefs: Floats  # of shape (support vectors, classes - 1)
    vectors: sp.csr_array  # by feature index; for a precomputed kernel, column 0 holds the row's serial number
    labels: list[int] | None = None
    counts: Indices | None = None  # support vectors of each class
    probability: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls, svm_type: str, model: Model, columns: Indices, labels: list[int] | None, classes: Indices | None
    ) -> "LibsvmModel":
        """From one machine or from one-vs-one machines. `columns` are the features' indices, `classes` the vectors'."""
        rows, machines, values = model.coefficients
        coefs, counts = np.zeros((model.support.size, 1 if labels is None else len(labels) - 1)), None
        if labels is not None and classes is not None:
            machines = layout_rows(len(labels), machines, classes[rows])
            counts = np.bincount(classes, minlength=len(labels))
        coefs[rows, machines] = values
        if model.vectors is None:
            stored, columns = sp.csr_array(columns[model.support, None].astype(float)), np.zeros(1, np.intp)
        else:
            stored = sp.csr_array(model.vectors)
        vectors = sp.csr_array((stored.data, columns[stored.indices], stored.indptr), shape=(len(coefs), WIDTH))
        probability = {} if model.sigmoids is None else {"probA": -model.sigmoids[:, 0], "probB": -model.sigmoids[:, 1]}
        return cls(svm_type, model.kernel, -model.intercepts, coefs, vectors, labels, counts, probability)

    @classmethod
    def of_one_label(cls, svm_type: str, kernel: Kernel, label: int) -> "LibsvmModel":
        return cls(svm_type, kernel, np.zeros(0), np.zeros((0, 0)), _no_vectors(), [label], np.zeros(1, np.intp))

    @property
    def has_probabilities(self) -> bool:
        if self.svm_type == "one_class":
            return "prob_density_marks" in self.probability
        return ("probA" if self.labels is None else "probB") in self.probability

    def as_model(self) -> Model:
        """It scores rows by feature index. For a precomputed kernel, it takes a column for each support vector."""
        rows, places = self.coefs.nonzero()
        machines, count = places, len(self.coefs)
        if self.counts is not None:
            own = np.arange(self.counts.size).repeat(self.counts)[rows]
            other = places + (places >= own)
            first, second = np.minimum(own, other), np.maximum(own, other)
            machines = first * (2 * self.counts.size - first - 3) // 2 + second - 1
        coefs = Coefficients(rows, machines, self.coefs[rows, places])
        sigmoids = -np.c_[self.probability["probA"], self.probability["probB"]] if "probB" in self.probability else None
        return Model(
            self.kernel,
            np.arange(count),
            self.vectors if self.kernel.has_coordinates else None,
            coefs,
            -self.rho,
            sigmoids=sigmoids,
        )

    def write(self, path: PathLike) -> None:
        kernel_type = next(theirs for theirs, ours in KERNEL_TYPES.items() if ours == self.kernel.function)
        fields = {name: [getattr(self.kernel, name)] for name in PARAMETERS.get(KERNEL_TYPES[kernel_type], ())}
        fields |= {"nr_class": [self.coefs.shape[1] + 1], "total_sv": [len(self.coefs)]}
        others = {"rho": self.rho, "label": self.labels, **self.probability, "nr_sv": self.counts}
        with writing(path) as file:
            file.write(f"svm_type {self.svm_type}\nkernel_type {kernel_type}\n")
            for name, values in (fields | others).items():
                if values is not None:
                    file.write(name + "".join(f" {value:.17g}" for value in values) + "\n")
            file.write("SV\n")
            for coefs, pairs in zip(self.coefs.tolist(), format_pairs(self.vectors, "%d:%.17g "), strict=True):
                file.write("".join(f"{coef:.17g} " for coef in coefs) + pairs + "\n")

    @classmethod
    def read(cls, path: PathLike) -> "LibsvmModel":
        lines = ((number, line) for number, line in enumerate(lines_of(path, encoding_of(path)), 1) if line.strip())
        header = _Header(path, lines)
        svm_type, kernel = header.svm_type_and_kernel()
        classes, total = header.whole_number("nr_class"), header.whole_number("total_sv")
        rho, labels, counts = header.numbers("rho", classes * (classes - 1) // 2), None, None
        if svm_type.endswith("svc"):
            labels = header.numbers("label", classes, is_whole=True).astype(int).tolist()
            counts = header.numbers("nr_sv", classes, is_whole=True).astype(np.intp)
        probability = header.probability(rho.size)
        is_consistent = classes == 2 if counts is None else classes >= 1 and counts.min() >= 0 and counts.sum() == total
        if not is_consistent or min(kernel.gamma, kernel.degree, total) < 0:
            raise ValueError(
                f"{path} is not a consistent LIBSVM model: a count or a parameter in its header is out of range."
            )
        blocks = list(parse_blocks(path, lines, max(1, classes - 1)))
        if sum(len(block.heads) for block in blocks) != total or (total and classes == 1):
            raise ValueError(
                f"{path} is cut short or inconsistent: it does not hold total_sv = {total} support vectors."
            )
        if not total:
            return cls(svm_type, kernel, rho, np.zeros((0, classes - 1)), _no_vectors(), labels, counts, probability)
        rows = joined(path, blocks)
        return cls(svm_type, kernel, rho, rows.numbers(path), rows.matrix, labels, counts, probability)


def _no_vectors() -> sp.csr_array:
    return sp.csr_array((0, WIDTH))


class _Header:
    """The lines before the support vectors."""

    def __init__(self, path: PathLike, lines: Iterator[tuple[int, str]]) -> None:
        self._path, self._fields = path, dict[str, list[str]]()
        for number, line in takewhile(lambda numbered: numbered[1].strip() != "SV", lines):
            name, *words = line.split()
            if name not in _FIELDS:
                raise ValueError(f"{path}, line {number}: {name[:40]!r} has no place in a LIBSVM model.")
            self._fields[name] = words

    def numbers(self, name: str, count: int, is_whole: bool = False) -> Floats:
        try:
            values = np.array(self._fields[name], float)
        except (KeyError, ValueError):
            values = np.full(1, np.nan)
        is_valid = values.size == count and np.isfinite(values).all()
        if not is_valid or (is_whole and ((values % 1 != 0) | (abs(values) >= WIDTH)).any()):
            raise ValueError(f"{self._path} is not a whole LIBSVM model: {name!r} must have {count} valid numbers.")
        return values

    def whole_number(self, name: str) -> int:
        return int(self.numbers(name, 1, is_whole=True)[0])

    def svm_type_and_kernel(self) -> tuple[str, Kernel]:
        svm_type, kernel_type = (" ".join(self._fields.get(name, ())) for name in ("svm_type", "kernel_type"))
        if svm_type not in SVM_TYPES or kernel_type not in KERNEL_TYPES:
            raise ValueError(f"{self._path} is not a LIBSVM model: it has no known svm_type and kernel_type.")
        function = KERNEL_TYPES[kernel_type]
        given = {name: float(self.numbers(name, 1, name == "degree")[0]) for name in PARAMETERS.get(function, ())}
        return svm_type, Kernel(function, given.get("gamma", 1.0), int(given.get("degree", 3)), given.get("coef0", 0.0))

    def probability(self, machines: int) -> dict[str, Floats]:
        sizes = {"probA": machines, "probB": machines, "prob_density_marks": DENSITY_MARKS}
        needed = {*self._fields, "probA"} if "probB" in self._fields else self._fields
        return {name: self.numbers(name, size) for name, size in sizes.items() if name in needed}
