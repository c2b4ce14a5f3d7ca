"""The container of a model file: an uncompressed zip of `model.json` and NumPy arrays."""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy
from numpy.typing import NDArray

from margent.formats.files import PathLike, writing

VERSION = 1
_INDEX = "model.json"
_LARGEST_INDEX = 2**28  # bytes
_EPOCH = (1980, 1, 1, 0, 0, 0)  # so that equal models give equal files


def write_archive(path: PathLike, model: dict[str, Any]) -> None:
    arrays: list[NDArray] = []

    def plain(value: Any) -> Any:
        if sp.issparse(value):
            value = sp.csr_array(value).sorted_indices()
            return plain({"shape": value.shape, "indptr": value.indptr, "indices": value.indices, "data": value.data})
        if isinstance(value, np.ndarray) and value.dtype.kind != "O":
            arrays.append(value)
            return {"array": f"{len(arrays) - 1}.npy"}
        if isinstance(value, dict):
            return {key: plain(own) for key, own in value.items()}
        if isinstance(value, list | tuple | range | np.ndarray):
            return [plain(own) for own in value]
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if not isinstance(value, str | int | float | None):
            raise ValueError(f"A model file holds plain data, and {value!r} is not.")
        return value

    index = json.dumps({"format": "margent", "version": VERSION, "model": plain(model)})
    with writing(path, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_INDEX, _EPOCH), index)
        for number, array in enumerate(arrays):
            with archive.open(zipfile.ZipInfo(f"{number}.npy", _EPOCH), "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


class _Newer(ValueError):
    pass


@contextmanager
def read_archive(path: PathLike) -> Iterator[dict[str, Any]]:
    """The model's plain data. Whatever the block raises about it becomes a refusal of the file."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members, size = archive.infolist(), file.seek(0, 2)
                if (
                    any(own.compress_type or own.flag_bits & 1 for own in members)
                    or sum(own.file_size for own in members) > size
                ):
                    raise ValueError("it is compressed, or claims more data than it holds")
                if archive.getinfo(_INDEX).file_size > _LARGEST_INDEX:
                    raise ValueError(f"its index is larger than {_LARGEST_INDEX:,} bytes")
                text = archive.read(_INDEX)
                head, unread = json.loads(text), set(archive.namelist())
                if head["format"] != "margent" or not head["version"] >= 1:
                    raise ValueError("it is of another format")
                if head["version"] > VERSION:
                    raise _Newer(
                        f"{path} has format version {head['version']}, "
                        f"which is newer than this margent's {VERSION}. Upgrade margent."
                    )
                model = json.loads(text, object_hook=lambda node: _restored(node, archive, unread))["model"]
            yield model
        except _Newer:
            raise
        except (
            zipfile.BadZipFile,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RuntimeError,
            EOFError,
            OSError,
        ) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a margent model, or is damaged or cut short: {cause}.") from None


def _restored(node: dict[str, Any], archive: zipfile.ZipFile, unread: set[str]) -> Any:
    if node.keys() == {"float"}:
        return float(node["float"])
    if node.keys() == {"array"}:
        unread.remove(node["array"])
        with archive.open(node["array"]) as member:
            npy.read_magic(member)
            try:
                shape, is_fortran, dtype = npy.read_array_header_1_0(member)
            except Exception:  # NumPy's header parser lets tokenizer errors through
                raise ValueError("an array's header is broken") from None
            if (
                dtype.kind not in "biufUSMm"
                or math.prod(shape) * dtype.itemsize != archive.getinfo(node["array"]).file_size - member.tell()
                or not dtype.itemsize
            ):
                raise ValueError("an array is not of the size or the plain type that it claims")
            return (
                np.frombuffer(member.read(), dtype)
                .reshape(shape, order="F" if is_fortran else "C")
                .astype(dtype.newbyteorder("="), order="C")
            )
    if node.keys() == {"shape", "indptr", "indices", "data"}:
        if (
            {node["indptr"].dtype.kind, node["indices"].dtype.kind} != {"i"}
            or len(node["shape"]) != 2
            or (np.diff(node["indptr"]) < 0).any()
        ):
            raise ValueError("a sparse matrix has broken indices")
        matrix = sp.csr_array((node["data"], node["indices"], node["indptr"]), shape=tuple(node["shape"]))
        matrix.check_format(full_check=True)
        if not matrix.has_canonical_format:
            raise ValueError("a sparse matrix has unsorted indices")
        return matrix
    return node
