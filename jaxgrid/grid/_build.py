"""From the records of a `Case` to a `System`."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np

from .._errors import StartError, is_known, raise_unless
from ..devices._loads import LOAD_KINDS, NettedGenerator, StaticLoad
from ..devices._network import DynamicLine, StaticBranch, StaticShunt
from ._blueprint import Blueprint, Unit, take_apart
from ._dispatch import network_of_grid, supported, topology_of, within_limits
from ._layout import GENERATOR_INPUTS, layout_of
from ._live import LiveGrid
from ._records import Branch, Line, Load
from ._start import steady_state
from ._stored import starting_voltages, warn_of_odd_voltages
from ._system import System

if TYPE_CHECKING:
    from ._case import Case

_LISTED = 10
_HINT = " If the case was solved with reactive limits, pass `reactive_limits=True`."


def _branch_model(branch: Branch, dynamic_lines: bool) -> StaticBranch | DynamicLine:
    ends = (branch.g_from, branch.b_from, branch.g_to, branch.b_to)
    if dynamic_lines and isinstance(branch, Line) and not branch.static:
        if any(ends):
            raise ValueError(
                f"{branch.name!r} has an admittance at one end, which a dynamic line lacks. Give "
                "it `static=True`, or move the admittance to a `Shunt`."
            )
        return DynamicLine(branch.r, branch.x, branch.b)
    tap = getattr(branch, "ratio", 1.0), getattr(branch, "shift", 0.0)
    return StaticBranch(branch.r, branch.x, branch.b, *tap, *(ends if any(ends) else ()))


def _load_model(d: Load, kind: str) -> StaticLoad:
    parts = (d.p_current, d.q_current, d.p_impedance, d.q_impedance)
    return StaticLoad(d.p, d.q, *(parts if any(parts) else ()), **LOAD_KINDS[kind])


class Options(NamedTuple):
    """The arguments of `Case.build`."""

    loads: str
    lines: str
    unmodelled: str
    unsupported: str
    limits: str
    reactive_limits: bool


def _modelled(case: "Case", options: Options) -> LiveGrid:
    """Return what is in service with a model for each generator, or name all that lacks one."""
    grid, problems = supported(case, "drop"), []
    lacking = (*case.unsupported, *case.unsupported_models)
    if lacking and options.unsupported == "error":
        problems.append(
            f"There is no model for {'; '.join(lacking)}. Replace these, or pass "
            "`unsupported='drop'` to go on without them."
        )
    bare = [g for g in grid.generators if g.model is None]
    if bare and options.unmodelled == "error":
        names = str([g.name for g in bare[:_LISTED]])
        names += f" and {len(bare) - _LISTED} more" * (len(bare) > _LISTED)
        problems.append(
            f"These generators have no dynamic model: {names}. Give each a `model` or a .dyr "
            "record, or pass `unmodelled='load'` to net them as negative load."
        )
    if len(bare) == len(grid.generators) and not problems:
        problems.append("No generator has a dynamic model. Read a .dyr file with the network.")
    if problems:
        raise ValueError(" ".join(problems))
    netted = NettedGenerator(**LOAD_KINDS[options.loads])
    generators = [replace(g, model=netted) if g.model is None else g for g in grid.generators]
    return grid._replace(generators=generators)


def _at_reactive_limits(grid: LiveGrid, sharing: str) -> LiveGrid:
    topology = topology_of(grid, sharing)
    network = within_limits(grid, topology, network_of_grid(grid, topology))
    rows = zip(grid.generators, network.holding, np.asarray(network.scheduled.imag), strict=True)
    return grid._replace(
        generators=[g if holds else replace(g, v_set=None, q=float(q)) for g, holds, q in rows]
    )


def build_system(case: "Case", options: Options) -> System:
    """Return the system of everything in service, once it has been shown to start at rest."""
    grid, dynamic_lines = _modelled(case, options), options.lines == "dynamic"
    if options.reactive_limits:
        grid = _at_reactive_limits(grid, case.sharing)
    if dynamic_lines and options.loads == "power" and grid.loads:
        warnings.warn(
            "With dynamic lines, loads of constant power are unstable: they act as a negative "
            "resistance on the lines' resonances. Give them a lag, as in "
            "`system.set({'load_*.T': 0.01})`, and check the result with `jg.modes`.",
            stacklevel=3,
        )
    devices: list[tuple[Any, Any, Any, int, int | None]] = [
        *((g, "generator", g.model, g.bus, g.remote_bus) for g in grid.generators),
        *((d, "load", _load_model(d, options.loads), d.bus, None) for d in grid.loads),
        *((s, "shunt", StaticShunt(s.g, s.b), s.bus, None) for s in grid.shunts),
        *(
            (b, "branch", _branch_model(b, dynamic_lines), b.from_bus, b.to_bus)
            for b in grid.branches
        ),
    ]
    at: dict[int | None, Any] = {bus.number: i for i, bus in enumerate(grid.buses)}
    units, numbers = [], {}
    for record, kind, device, bus, remote in devices:
        if remote is not None and remote not in at:
            raise ValueError(f"{record.name}.remote_bus is {remote}, which is out of service.")
        parts, values = take_apart(record.name, device)
        units.append(Unit(record.name, kind, at[bus], at.get(remote), parts))
        numbers.update(values)
    for generator in grid.generators:
        numbers.update({f"{generator.name}.{k}": getattr(generator, k) for k in GENERATOR_INPUTS})

    topology = topology_of(grid, case.sharing)
    layout = layout_of(Blueprint(topology, tuple(units), case.base_power, case.frequency))
    values = np.ones(layout.n_values)  # The values without a path say that each unit is online.
    values[layout.guess] = starting_voltages(grid)
    values[layout.may_widen] = options.limits == "widen"
    values[layout.fixed.size + layout.live.indices[layout.fault_field]] = 0
    if case.initial_frequency not in (None, case.frequency):
        if dynamic_lines or layout.with_role("source"):
            raise ValueError(
                f"A system with dynamic lines or an ideal source starts at {case.frequency} Hz, "
                f"not at {case.initial_frequency}. Leave `initial_frequency` out."
            )
        values[layout.initial_speed] = np.asarray(case.initial_frequency) / case.frequency
    for path, slot in layout.parameters.items():
        values[slot.place] = numbers[path]
    with jax.ensure_compile_time_eval():
        system = System(jax.device_put(values), layout)
    limited = any(np.isfinite([g.q_min, g.q_max]).any() for g in grid.generators)
    hint = _HINT * (limited and not options.reactive_limits)
    steady, diagnosis = steady_state(layout, system._values)
    if is_known(diagnosis):
        y, diagnosis = jax.device_get((steady.y, diagnosis))
        if diagnosis.power_flow.converged:
            magnitude = np.hypot(*y[layout.local.size : -1].reshape(2, -1))
            warn_of_odd_voltages(case, grid, magnitude, diagnosis.power_flow.due, 4)
    if is_known(diagnosis) and diagnosis.limits.passed.any() and diagnosis.power_flow.converged:
        if not diagnosis.ok:
            raise StartError(f"{diagnosis.explain(layout)}{hint}")
        passed = diagnosis.limits.describe(layout)
        warnings.warn(f"{passed} Such limits are widened.{hint}", stacklevel=3)
    return raise_unless(diagnosis.ok, diagnosis, lambda d: d.explain(layout), system)
