"""Reading a saved surrogate, with every array's shape checked."""

import math
from functools import partial
from typing import Any

import jax
import numpy as np

from ._ctesn import CTESN
from ._extremes import Extremes
from ._guide import Guide
from ._kernel import Kernel, Sites, Whitening, matern
from ._kriging import Expansion, Kriging
from ._rbf import CubicRBF
from ._reservoir import Reservoir
from ._traces import Traces
from ._trend import Trend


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


def _kriging(read: _Reader, columns: int, sizes: tuple[int, ...], key: str, runs: str) -> Kriging:
    known, count = read(f"{key}.sites.known", runs, f"{key} data", kind=bool), read.sizes["bounds"]
    if known.shape[1] not in (1, 1 + count):
        raise TypeError(f"{key}.sites.known has the shape {known.shape}")
    trend, coordinates = Trend(sizes), count + sum(sizes)
    if f"{key}.trend.guide.weights" in read.arrays:
        shapes = Guide.shapes(len(known), count, math.prod(sizes))
        trend = Trend(
            sizes, Guide(*(read(f"{key}.trend.guide.{k}", *x) for k, x in shapes.items()))
        )

    def expansion(key: str) -> Expansion:
        kernel = Kernel(
            read(f"{key}.kernel.polynomials", *matern(2).shape),
            read(f"{key}.kernel.lengths", coordinates),
            read(f"{key}.kernel.warps", coordinates),
            read(f"{key}.kernel.noise", 2),
        )
        coefficients = read(f"{key}.coefficients", known.size, columns)
        return Expansion(kernel, coefficients, read(f"{key}.level", trend.count * columns))

    terms = read(f"{key}.sites.terms", runs, trend.count) if sizes or trend.guide else None
    return Kriging(
        Sites(read(f"{key}.sites.points", runs, coordinates), known, terms),
        Whitening(
            read(f"{key}.whitening.inverse", known.size, known.size),
            read(f"{key}.whitening.constant", known.size * trend.count),
        ),
        expansion(f"{key}.double"),
        expansion(f"{key}.single"),
        trend,
    )


def read_ctesn(header: dict[str, Any], arrays: Any) -> CTESN:
    names: Any = {key: tuple(header[key]) for key in ("parameters", "names", "machines")}
    choices = tuple((name, tuple(labels)) for name, labels in header.get("choices", ()))
    sizes, count = tuple(len(labels) for _, labels in choices), len(names["parameters"])
    known = {key: len(value) for key, value in names.items()}
    read = _Reader(arrays, known | {"bounds": count, "parameters": count + len(choices)})
    each = (math.prod(sizes),) if choices else ()
    traces, centres = _traces(read), read("centres", "runs", "parameters")
    event_times = read("event_times", *each, "events", finite=False)
    kriging = partial(_kriging, sizes=sizes, key="interpolant", runs="runs")
    interpolant = {"paper": _cubic, "kriging": kriging}[header["method"]]
    if header["readout"] not in ("rbf", "least_squares"):
        raise TypeError(f"its readout is {header['readout']!r}")
    bounded, extremes, columns = "unstable" in arrays, None, len(traces.core)
    if "extremes.push" in arrays:
        axes = {"origin": ("k",), "modes": ("modes", "k"), "push": ("modes",)}
        extremes = Extremes(
            *(read(f"extremes.{key}", math.prod(sizes), "metrics", *axes[key]) for key in axes)
        )
        columns += read.sizes["metrics"]
    model = CTESN(
        method=header["method"],
        readout=header["readout"],
        sensitivities=bool(header["sensitivities"]),
        frequency=float(header["frequency"]),
        _choices=choices,
        _box=read("box", "bounds", 2),
        _centres=centres,
        _failures=read("failures", "failures", "parameters"),
        ts=read("ts", "times"),
        grid=read("grid", "k"),
        _interpolant=interpolant(read, columns + event_times.shape[-1]),
        _residuals=read("residuals", "runs", columns),
        _traces=traces,
        _reservoir=Reservoir(
            read("reservoir.clock", "k"),
            read("reservoir.states", "size", "k"),
            read("reservoir.slopes", "size", "k"),
        ),
        event_times=event_times,
        online=read("online", *each, "machines", kind=bool),
        _zero_from=read("zero_from", *each, "names", finite=False) if choices else None,
        _extremes=extremes,
        _boundary=_kriging(read, 1, sizes, "boundary", "judged") if bounded else None,
        _unstable=read("unstable", "unstable", "parameters") if bounded else None,
        **names,
    )
    return jax.device_put(model)
