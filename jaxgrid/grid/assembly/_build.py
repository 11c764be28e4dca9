"""From the records of a `Case` to a `System`."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ...common import StartError, is_known, raise_unless
from ...compiling import collector_paused, compile_ahead
from ...devices._loads import NettedGenerator, NettedUnit, load_fields
from ..case import CaseRecords, InService
from ..flow import (
    Topology,
    column,
    inputs_of,
    solve_power_flow,
    supported,
    topology_of,
    warn_of_odd_voltages,
    within_limits,
)
from ._layout import Layout, layout_of
from ._paths import OFFSET
from ._relays import built_relays
from ._start import Given
from ._system import Setup, System
from ._units import Blueprint, units_of

_LISTED = 10
_HINT = " If the case was solved with reactive limits, pass `reactive_limits=True`."


class Options(NamedTuple):
    """The arguments of `Case.build`."""

    loads: Any
    lines: str
    unmodelled: str
    unsupported: str
    limits: str
    reactive_limits: bool
    low_voltage: str


def _modelled(case: CaseRecords, options: Options) -> InService:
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
    if (links := [u.name for u in grid.units if u.model is None]) and options.unmodelled == "error":
        problems.append(
            f"These units have no dynamic model: {links[:_LISTED]}. Give each a `model` or a .dyr "
            "record, or pass `unmodelled='load'` to keep their admittances."
        )
    if len(bare) == len(grid.for_flow().generators) and not problems:
        problems.append("No generator has a dynamic model. Read a .dyr file with the network.")
    if problems:
        raise ValueError(" ".join(problems))
    netted = NettedGenerator(**load_fields(options.loads, options.low_voltage))
    generators = [replace(g, model=netted) if g.model is None else g for g in grid.generators]
    units = [
        replace(u, model=u.model or NettedUnit(tuple(u.terminals), np.zeros((len(u.terminals), 2))))
        for u in grid.units
    ]
    return grid._replace(generators=generators, units=units)


def _at_reactive_limits(grid: InService, topology: Topology) -> InService:
    values, control = within_limits(grid, topology, *inputs_of(grid, topology))
    q = values[column(topology, "generators", "q")].tolist()
    rows = zip(grid.generators, control.holding, q, strict=False)  # Terminals follow them.
    return grid._replace(
        generators=[g if holds else replace(g, v_set=None, q=q) for g, holds, q in rows]
    )


def _values(layout: Layout, numbers: Mapping[str, Any]) -> Float[np.ndarray, " values"]:
    table = layout.values
    values = np.zeros(table.size)
    values[table.fixed.indices[table.rating]] = layout.blueprint.base_power
    values[table.fixed.size + table.varying.indices[table.online]] = 1
    for path, slot in table.slots.items():
        values[slot.place] = numbers[path]
    return values


def _assemble(case: CaseRecords, grid: InService, topology: Topology, options: Options) -> System:
    values, control = inputs_of(grid, topology)
    compile_ahead(partial(solve_power_flow, topology), values, control)
    units, numbers = units_of(grid, load_fields(options.loads, options.low_voltage), options.lines)
    numbers |= {f"{bus.name}.angle": bus.angle for bus in grid.buses if bus.slack}
    numbers[OFFSET] = offset = (case.initial_frequency or case.frequency) - case.frequency
    bases = float(case.base_power), float(case.frequency)
    layout = layout_of(Blueprint(topology, units, *bases, case.initial_frequency is not None))
    if offset and (options.lines == "dynamic" or layout.with_role("source")):
        raise ValueError(
            f"A system with dynamic lines or an ideal source starts at {case.frequency} Hz, "
            f"not at {case.initial_frequency}. Leave `initial_frequency` out."
        )
    values, chosen = _values(layout, numbers), layout.values.is_parameter
    given = Given(values[~chosen], control, np.asarray(options.limits == "widen"))
    relays = built_relays(case, grid, layout)
    with jax.ensure_compile_time_eval():
        return System(jax.device_put(values[chosen]), Setup(layout, given, relays))


@collector_paused()
def build_system(case: CaseRecords, options: Options) -> System:
    """Return the system of everything in service, once it has been shown to start at rest."""
    if case._is_traced():
        raise ValueError(
            "A case with traced values has a power flow, but cannot be built. Build it outside "
            "`jit` and `grad`, and use `System.set`."
        )
    grid = _modelled(case, options)
    topology = topology_of(grid, case.sharing)
    if options.reactive_limits:
        grid = _at_reactive_limits(grid, topology)
    static = any(load.model is None for load in grid.loads)
    if (
        options.lines == "dynamic"
        and load_fields(options.loads, "").get("exponent", 2) < 1
        and static
    ):
        warnings.warn(
            "With dynamic lines, loads of constant power are unstable: they act as a negative "
            "resistance on the lines' resonances. Give them a lag, as in "
            "`system.set({'load_*.T': 0.01})`, and check the result with `jg.modes`.",
            stacklevel=4,
        )
    system = _assemble(case, grid, topology, options)
    layout, (steady, diagnosis) = system._layout, system._steady_state()
    limited = any(math.isfinite(g.q_min) or math.isfinite(g.q_max) for g in grid.generators)
    hint = _HINT * (limited and not options.reactive_limits)
    if is_known(diagnosis) and diagnosis.power_flow.converged:
        y, diagnosis = jax.device_get((steady.y, diagnosis))
        voltage = layout.voltage(y)
        magnitude = np.hypot(voltage.real, voltage.imag)
        warn_of_odd_voltages(case, grid, magnitude, diagnosis.power_flow.due, 5)
        if diagnosis.limits.passed.any():
            if not diagnosis.ok:
                raise StartError(f"{diagnosis.explain(layout)}{hint}")
            passed = diagnosis.limits.describe(layout)
            warnings.warn(f"{passed} Such limits are widened.{hint}", stacklevel=4)
    return raise_unless(diagnosis.ok, diagnosis, lambda d: d.explain(layout), system)
