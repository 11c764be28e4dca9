"""Saved models: an `.npz` of arrays keyed by pytree path, and a JSON entry. Nothing is pickled."""

import dataclasses
import json
import os
import uuid
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import require_float64
from ..surrogates._ctesn import CTESN
from ..surrogates._rbf import CubicRBF
from ..surrogates._reservoir import Reservoir

FORMAT_VERSION = 1
_HEADER = "jaxgrid"
_MAX_BYTES = 8 * 2**30


def save(path: str | os.PathLike[str], model: CTESN) -> None:
    """Write a surrogate. An existing file is replaced only once the new one is whole."""
    if not isinstance(model, CTESN):
        raise ValueError(f"Call `save(path, model)` with a CTESN, not a {type(model).__name__}.")
    static = {
        f.name: getattr(model, f.name)
        for f in dataclasses.fields(model)
        if f.metadata.get("static")
    }
    header = json.dumps({"format": FORMAT_VERSION, "kind": "CTESN", **static})
    arrays: dict[str, Any] = {
        jax.tree_util.keystr(key, simple=True, separator="."): np.asarray(leaf)
        for key, leaf in jax.tree.flatten_with_path(model)[0]
    }
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {target}: create the folder {target.parent} first.")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            np.savez(file, **arrays, **{_HEADER: np.array(header)})  # pyright: ignore[reportArgumentType]
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> CTESN:
    """Read what `save` wrote, up to 8 GB of it."""
    require_float64("A surrogate")
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > _MAX_BYTES:
            raise ValueError(
                f"it unpacks to {size / 2**30:.0f} GB, and the limit is {_MAX_BYTES // 2**30}"
            )
        with np.load(path, allow_pickle=False) as arrays:
            if _HEADER not in arrays:
                raise ValueError("it was not written by `jg.save`")
            header = json.loads(arrays[_HEADER].item())
            if header["format"] != FORMAT_VERSION:
                raise ValueError(
                    f"it has format {header['format']} and this release reads {FORMAT_VERSION}, "
                    "so upgrade jaxgrid"
                )
            if header["kind"] != "CTESN":
                raise ValueError(f"it holds a {header['kind']!r}, which this release does not know")
            return _read_ctesn(header, arrays)
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError) as error:
        raise ValueError(
            f"Cannot load {path}: it is damaged or is no saved model ({error}). Save it again."
        ) from error


def _read_ctesn(header: dict[str, Any], arrays: Any) -> CTESN:
    names = {key: tuple(header[key]) for key in ("parameters", "names", "machines")}
    sizes = {key: len(value) for key, value in names.items()}

    def read(key: str, *axes: str | int, kind: type = float, finite: bool = True) -> jax.Array:
        array = np.asarray(arrays[key], kind)
        pairs = zip(axes, array.shape, strict=False)
        expected = tuple(sizes.setdefault(a, n) if isinstance(a, str) else a for a, n in pairs)
        if array.ndim != len(axes) or array.shape != expected:
            raise TypeError(f"{key} has the shape {array.shape}")
        if not (np.isfinite(array) if finite else ~np.isnan(array)).all():
            raise TypeError(f"{key} is not finite")
        return jnp.asarray(array)

    centres = read("interpolant.centres", "runs", "parameters")
    cardinal = read("interpolant.cardinal", sum(centres.shape) + 1, "runs")
    features = {"rbf": "k", "least_squares": "size"}[header["readout"]]
    return CTESN(
        method=header["method"],
        readout=header["readout"],
        parameters=names["parameters"],
        names=names["names"],
        machines=names["machines"],
        frequency=float(header["frequency"]),
        box=read("box", "parameters", 2),
        ts=read("ts", "times"),
        grid=read("grid", "k"),
        interpolant=CubicRBF(centres, cardinal),
        reservoir=Reservoir(
            read("reservoir.states", "size", "k"), read("reservoir.slopes", "size", "k")
        ),
        coefficients=read("coefficients", "runs", "names", features),
        event_times=read("event_times", "runs", "events", finite=False),
        online=read("online", "machines", kind=bool),
    )
