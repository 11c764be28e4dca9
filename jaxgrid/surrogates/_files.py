"""Reading a saved surrogate, with every array's shape checked."""

from typing import Any

import jax
import numpy as np

from ._ctesn import CTESN
from ._kernel import Kernel, Sites, Whitening, matern
from ._kriging import Expansion, Kriging
from ._rbf import CubicRBF
from ._reservoir import Reservoir
from ._traces import Traces


class _Reader:
    """An axis is a size, or a name that must have one size throughout."""

    def __init__(self, arrays: Any, sizes: dict[str, int]) -> None:
        self.arrays, self.sizes = arrays, sizes

    def __call__(self, key: str, *axes: str | int, kind: type = float, finite: bool = True) -> Any:
        array = np.asarray(self.arrays[key], kind)
        pairs = zip(axes, array.shape, strict=False)
        expected = tuple(self.sizes.setdefault(a, n) if isinstance(a, str) else a for a, n in pairs)
        if array.ndim != len(axes) or array.shape != expected:
            raise TypeError(f"{key} has the shape {array.shape}")
        if not (np.isfinite(array) if finite else ~np.isnan(array)).all():
            raise TypeError(f"{key} is not finite")
        return array


def _traces(read: _Reader) -> Traces:
    outputs = read("traces.outputs", "names", "a") if "traces.outputs" in read.arrays else None
    times = read("traces.times", "b", "k") if "traces.times" in read.arrays else None
    axes = "names" if outputs is None else "a", "k" if times is None else "b"
    core = read("traces.core", "modes", *axes)
    origin, lost = read("traces.origin", "names", "k"), read("traces.lost", "names", "k")
    return Traces(origin, core, outputs, times, lost)


def _cubic(read: _Reader, columns: int) -> CubicRBF:
    size = read.sizes["runs"] + 1 + read.sizes["parameters"]
    return CubicRBF(
        read("interpolant.widths", "parameters"),
        read("interpolant.centres", "runs", "parameters"),
        read("interpolant.inverse", size, size),
        read("interpolant.data", "runs", columns),
    )


def _kriging(read: _Reader, columns: int) -> Kriging:
    known = read("interpolant.sites.known", "runs", "data", kind=bool)
    if known.shape[1] not in (1, 1 + read.sizes["parameters"]):
        raise TypeError(f"interpolant.sites.known has the shape {known.shape}")

    def expansion(key: str) -> Expansion:
        kernel = Kernel(
            read(f"{key}.kernel.polynomials", *matern(2).shape),
            read(f"{key}.kernel.lengths", "parameters"),
            read(f"{key}.kernel.warps", "parameters"),
            read(f"{key}.kernel.noise", 2),
        )
        coefficients = read(f"{key}.coefficients", known.size, columns)
        return Expansion(kernel, coefficients, read(f"{key}.level", columns))

    return Kriging(
        Sites(read("interpolant.sites.points", "runs", "parameters"), known),
        Whitening(
            read("interpolant.whitening.inverse", known.size, known.size),
            read("interpolant.whitening.constant", known.size),
        ),
        expansion("interpolant.double"),
        expansion("interpolant.single"),
    )


def read_ctesn(header: dict[str, Any], arrays: Any) -> CTESN:
    names: Any = {key: tuple(header[key]) for key in ("parameters", "names", "machines")}
    read = _Reader(arrays, {key: len(value) for key, value in names.items()})
    traces, centres = _traces(read), read("centres", "runs", "parameters")
    event_times = read("event_times", "events", finite=False)
    interpolant = {"paper": _cubic, "kriging": _kriging}[header["method"]]
    if header["readout"] not in ("rbf", "least_squares"):
        raise TypeError(f"its readout is {header['readout']!r}")
    model = CTESN(
        method=header["method"],
        readout=header["readout"],
        sensitivities=bool(header["sensitivities"]),
        frequency=float(header["frequency"]),
        _box=read("box", "parameters", 2),
        _centres=centres,
        _failures=read("failures", "failures", "parameters"),
        ts=read("ts", "times"),
        grid=read("grid", "k"),
        _interpolant=interpolant(read, len(traces.core) + len(event_times)),
        _residuals=read("residuals", "runs", "modes"),
        _traces=traces,
        _reservoir=Reservoir(
            read("reservoir.clock", "k"),
            read("reservoir.states", "size", "k"),
            read("reservoir.slopes", "size", "k"),
        ),
        event_times=event_times,
        online=read("online", "machines", kind=bool),
        **names,
    )
    return jax.device_put(model)
