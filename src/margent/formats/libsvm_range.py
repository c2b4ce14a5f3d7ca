"""The scaling of LIBSVM's svm-scale, and its range files."""

from typing import NamedTuple

import numpy as np

from margent.formats.files import PathLike, encoding_of, lines_of, writing
from margent.formats.libsvm_data import WIDTH
from margent.kernels.gram import Floats, Indices

Limits = tuple[float, float]


def stretched(values: Floats, least: Floats | float, most: Floats | float, limits: Limits) -> Floats:
    """`least` goes to the lower limit and `most` to the upper, both exactly."""
    lower, upper = limits
    with np.errstate(all="ignore"):
        between = lower + (upper - lower) * (values - least) / (most - least)
    return np.where(values == least, lower, np.where(values == most, upper, between))


class Ranges(NamedTuple):
    limits: Limits
    features: Indices  # those that vary, in order
    least: Floats
    most: Floats
    target: tuple[Limits, Limits] | None = None  # its limits, and its least and most

    def write(self, path: PathLike) -> None:
        with writing(path) as file:
            if self.target is not None:
                file.write("y\n" + "".join(f"{low:.17g} {high:.17g}\n" for low, high in self.target))
            file.write("x\n{:.17g} {:.17g}\n".format(*self.limits))
            file.writelines(
                f"{index} {low:.17g} {high:.17g}\n"
                for index, low, high in zip(self.features, self.least, self.most, strict=True)
            )

    @classmethod
    def read(cls, path: PathLike) -> "Ranges":
        words = [word for line in lines_of(path, encoding_of(path)) for word in line.split()]
        start = 5 * (words[:1] == ["y"])
        try:
            numbers = np.array(words[1:start] + words[start + 1 :], float)
            (target, (lower, upper), table) = np.split(numbers, [4 * bool(start), 4 * bool(start) + 2])
            features, least, most = table.reshape(-1, 3).T
            is_valid = (
                words[start] == "x"
                and np.isfinite(numbers).all()
                and (np.diff(features, prepend=-1, append=WIDTH) >= 1).all()
            )
        except (ValueError, IndexError):
            is_valid = False
        if not is_valid:
            raise ValueError(f"{path} is not a range file, as svm-scale -s writes them.")
        varies, limits = least != most, ((target[0], target[1]), (target[2], target[3])) if start else None
        return cls((lower, upper), features[varies].astype(np.intp), least[varies], most[varies], limits)
