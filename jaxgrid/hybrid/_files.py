"""Learned devices and parts in saved files."""

from typing import Any

import numpy as np

from ..common import restored
from ._data import Scales
from ._device import NeuralDevice
from ._models import AbstractLearned, NeuralPart
from ._network import Network


def read_learned(header: dict[str, Any], arrays: Any) -> AbstractLearned:
    part = header["kind"] == "NeuralPart"
    names: Any = {key: tuple(header[key]) for key in ("input_names", "output_names") if part}
    sizes = [len(x) for x in names.values()] or [2, 2]
    states, width = (len(arrays[f"network.{name}"]) for name in ("lags", "bias"))
    blank: Any = [np.zeros(size) for size in sizes]
    network = Network.shapes(sizes[0], sizes[1], states, width)
    kind = NeuralPart if part else NeuralDevice
    optional = {"impedance": np.zeros(2), "ranges": np.zeros((2, 2))}
    names |= {key: x for key, x in optional.items() if key in arrays}
    return restored(kind._of(network, Scales(*blank), np.zeros(()), **names), arrays)
