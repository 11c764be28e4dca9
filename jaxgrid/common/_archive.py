"""The container of every saved file: an `.npz` of arrays by path, and a JSON entry. No pickle."""

import dataclasses
import json
import math
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")

FORMAT_VERSION = 1
_HEADER = "jaxgrid"
_MAX_BYTES = 8 * 2**30


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").removeprefix("_")


def static_fields(module: Any) -> dict[str, Any]:
    fields = dataclasses.fields(module)
    names = [field.name for field in fields if field.metadata.get("static")]
    return {name.removeprefix("_"): getattr(module, name) for name in names}


def arrays_of(tree: Any) -> dict[str, np.ndarray]:
    return {_name(path): np.asarray(leaf) for path, leaf in jax.tree.flatten_with_path(tree)[0]}


def restored(template: Tree, arrays: Mapping[str, np.ndarray]) -> Tree:
    """Return `template` with the saved array for each leaf, whose shape it must have."""

    def read(path: Any, leaf: Any) -> np.ndarray:
        array = np.asarray(arrays[_name(path)], leaf.dtype)
        if array.shape != leaf.shape or np.isnan(array).any():
            raise TypeError(f"{_name(path)} has the shape {array.shape}, or holds NaN")
        return array

    return jax.tree.map_with_path(read, template)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file to write. An existing one is replaced only once the new one is whole."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {target}: create the folder {target.parent} first.")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write(path: str | os.PathLike[str], header: dict[str, Any], arrays: Mapping[str, Any]) -> None:
    entries: Any = {**arrays, _HEADER: json.dumps({"format": FORMAT_VERSION, **header})}
    with replacing(path) as file:
        np.savez(file, **entries)


def _check_entries(path: str | os.PathLike[str]) -> None:
    """Raise before anything is allocated, unless each array is as large as it claims to be."""
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        if size > _MAX_BYTES:
            raise ValueError(
                f"it unpacks to {size / 2**30:.0f} GB, and the limit is {_MAX_BYTES // 2**30}"
            )
        if f"{_HEADER}.npy" not in archive.namelist():
            raise ValueError("it was not written by jaxgrid")
        for entry in archive.infolist():
            with archive.open(entry) as file:
                try:
                    np.lib.format.read_magic(file)
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                except ValueError:
                    raise TypeError(f"{entry.filename} is not an array") from None
                if dtype.hasobject:
                    raise ValueError(f"{entry.filename} holds Python objects, which are never read")
                if file.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
                    raise TypeError(f"{entry.filename} does not hold the shape {shape}")


@contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[tuple[dict[str, Any], Any]]:
    """Yield a file's header and arrays. Whatever goes wrong in reading them names the file."""
    try:
        _check_entries(path)
        with np.load(path, allow_pickle=False) as arrays:
            header = json.loads(arrays[_HEADER].item())
            if header["format"] != FORMAT_VERSION:
                raise ValueError(
                    f"it has format {header['format']} and this release reads {FORMAT_VERSION}, "
                    "so upgrade jaxgrid"
                )
            yield header, arrays
    except (FileNotFoundError, IsADirectoryError, PermissionError, MemoryError):
        raise
    except Exception as error:  # A damaged zip or header can fail in a dozen ways.
        if type(error) is ValueError:
            raise ValueError(f"Cannot load {path}: {error}.") from error
        raise ValueError(
            f"Cannot load {path}: it is damaged or is not a saved model ({error}). Save it again."
        ) from error
