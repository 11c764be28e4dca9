"""Identified models in saved files."""

import os
from typing import Any

import jax
import numpy as np

from ..common import arrays_of, restored, static_fields, write
from ._arx import ARX
from ._data import Channels
from ._network import Architecture, Network
from ._neural_ode import NeuralODE


def write_predictor(path: str | os.PathLike[str], model: NeuralODE | ARX) -> None:
    header = {"kind": type(model).__name__, **static_fields(model._channels)}
    if isinstance(model, NeuralODE):
        header["architecture"] = model._networks.architecture._asdict()
    write(path, header, arrays_of(model))


def _blank_channels(header: dict[str, Any]) -> Channels:
    inputs, outputs = tuple(header["input_names"]), tuple(header["output_names"])
    blank: Any = np.zeros(len(inputs) + len(outputs))
    return Channels(inputs, outputs, float(header["dt"]), blank, blank)


def read_arx(header: dict[str, Any], arrays: Any) -> ARX:
    channels, width = _blank_channels(header), len(header["input_names"] + header["output_names"])
    shape = (len(arrays["weights"]) // width * width + 1, len(channels.output_names))
    weights: Any = jax.ShapeDtypeStruct(shape, np.float64)
    return restored(ARX(channels, weights), arrays)


def read_neural_ode(header: dict[str, Any], arrays: Any) -> NeuralODE:
    a, members = Architecture(**header["architecture"]), len(arrays["networks.field.layers.0"])
    if a.depth > len(arrays):
        raise TypeError("its header does not fit its arrays")
    network = Network.shapes(a, arrays["networks.projection"].shape[1:] if a.linear else None)
    networks = jax.tree.map(lambda w: jax.ShapeDtypeStruct((members, *w.shape), w.dtype), network)
    return restored(NeuralODE(_blank_channels(header), networks, arrays["losses"]), arrays)
