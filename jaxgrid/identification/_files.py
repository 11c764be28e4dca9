"""Identified models in saved files."""

import os
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..common import arrays_of, restored, static_fields, write
from ._arx import ARX
from ._data import Channels
from ._equations import Equations, Unknown, as_arrays
from ._graph import NodeDynamics, Wiring
from ._grey_box import Estimator, GraphODE, GreyBox
from ._network import Architecture, Network
from ._neural_ode import NeuralODE


def write_predictor(path: str | os.PathLike[str], model: NeuralODE | ARX | GreyBox) -> None:
    header = {"kind": type(model).__name__, **static_fields(model._channels)}
    if isinstance(model, NeuralODE):
        header["architecture"] = model._networks.architecture._asdict()
    if isinstance(model, GreyBox):
        equations = model._equations
        header |= {"history": model.history, "substeps": equations.substeps}
        header |= {"known": type(model.known).__name__, "networks": len(equations.unknowns)}
    if isinstance(model, GraphODE):
        header |= {"wiring": model.known.wiring, "opened": model.known.opened}
    write(path, header, arrays_of(eqx.filter(model, eqx.is_array)))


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


def read_grey_box(header: dict[str, Any], arrays: Any, known: Any = None) -> GreyBox:
    kind = GraphODE if header["kind"] == "GraphODE" else GreyBox
    if kind is GraphODE:
        known = NodeDynamics.blank(Wiring.frozen(*header["wiring"]))
        known = replace(known, opened=tuple(header["opened"]))
    elif type(known).__name__ != header["known"]:
        raise ValueError(
            f"it holds the parameters of a {header['known']}, but a file holds no code. Call "
            f"`jg.load(path, known={header['known']}(...))`, with any values"
        )

    def network(i: int) -> Unknown:
        linear, outer = (arrays[f"equations.unknowns.{i}.{name}"] for name in ("linear", "outer"))
        return Unknown.draw(*linear.shape, len(outer), jax.random.key(0))  # pyright: ignore[reportCallIssue]

    channels, states = _blank_channels(header), len(arrays["estimator.mean"])
    networks = tuple(map(network, range(header["networks"])))
    equations = Equations(as_arrays(known), networks, channels.dt, int(header["substeps"]))
    blanks: Any = map(np.zeros, (states, (states, states), len(channels.output_names)))
    blank = kind(channels, equations, Estimator(*blanks), int(header["history"]))
    saved, rest = eqx.partition(blank, eqx.is_array)
    return eqx.combine(restored(saved, arrays), rest)
