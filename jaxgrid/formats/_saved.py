"""Saving and loading surrogates and identified models."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._archive import arrays_of, opened, static_fields, write
from ..identification._arx import ARX
from ..identification._files import read_arx, read_neural_ode, write_predictor
from ..identification._neural_ode import NeuralODE
from ..surrogates._ctesn import CTESN
from ..surrogates._rbf import CubicRBF
from ..surrogates._reservoir import Reservoir


def save(path: str | os.PathLike[str], model: CTESN | NeuralODE | ARX) -> None:
    """Write a model. An existing file is replaced only once the new one is whole."""
    if type(model).__name__ not in _READERS:
        raise ValueError(
            f"Call `save(path, model)` with one of {list(_READERS)}, not a {type(model).__name__}."
        )
    if isinstance(model, CTESN):
        write(path, {"kind": "CTESN", **static_fields(model)}, arrays_of(model))
    else:
        write_predictor(path, model)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the model that `save` wrote, of up to 8 GB."""
    with opened(path) as (header, arrays):
        if header["kind"] == "checkpoint":
            raise ValueError("it is a checkpoint, so pass it to `jg.identify` as `checkpoint=`")
        if header["kind"] not in _READERS:
            raise ValueError(f"it holds a {header['kind']!r}, which this release does not know")
        return _READERS[header["kind"]](header, arrays)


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


_READERS = {"CTESN": _read_ctesn, "NeuralODE": read_neural_ode, "ARX": read_arx}
