"""Learned devices and parts in saved files."""

from typing import Any

import numpy as np

from ..common import restored
from ._data import Scales
from ._models import AbstractLearned, NeuralDevice, NeuralPart
from ._network import Network


def read_learned(header: dict[str, Any], arrays: Any) -> AbstractLearned:
    part = header["kind"] == "NeuralPart"
    names = {key: tuple(header[key]) for key in ("input_names", "output_names") if part}
    sizes = [len(x) for x in names.values()] or [2, 2]
    states, width = (len(arrays[f"network.{name}"]) for name in ("lags", "bias"))
    blank: Any = [np.zeros(size) for size in sizes]
    network = Network.shapes(sizes[0], sizes[1], states, width)
    kind = NeuralPart if part else NeuralDevice
    return restored(kind._of(network, Scales(*blank), np.zeros(()), **names), arrays)
