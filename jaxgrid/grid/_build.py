"""From the records of a `Case` to a `System`."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..devices._network import DynamicLine, ImpedanceLoad, StaticBranch, StaticShunt
from ._blueprint import Blueprint, Unit, take_apart
from ._layout import GENERATOR_INPUTS, layout_of
from ._power_flow import topology_of
from ._records import Branch, Line, Transformer
from ._system import System, start

if TYPE_CHECKING:
    from ._case import Case


def _branch_model(branch: Branch, dynamic_lines: bool) -> StaticBranch | DynamicLine:
    if isinstance(branch, Transformer):
        return StaticBranch(branch.r, branch.x, branch.b, branch.ratio, branch.shift)
    dynamic = dynamic_lines and isinstance(branch, Line) and not branch.static
    return (DynamicLine if dynamic else StaticBranch)(branch.r, branch.x, branch.b)


def starting_voltages(case: "Case") -> np.ndarray:
    """Return the magnitudes and the angles that the power flow starts from."""
    return np.array([(bus.voltage, bus.angle) for bus in case.buses], float).T


def build_system(case: "Case", dynamic_lines: bool) -> System:
    """Return the system of everything in service, once it has been shown to start at rest."""
    unmodelled = [g.name for g in case.generators if g.in_service and g.model is None]
    if unmodelled:
        raise ValueError(
            f"These generators have no dynamic model: {unmodelled}. Give each a `model`."
        )
    devices: list[tuple[Any, Any, Any, int, int | None]] = [
        *((g, "generator", g.model, g.bus, g.remote_bus) for g in case.generators),
        *((d, "load", ImpedanceLoad(d.p, d.q), d.bus, None) for d in case.loads),
        *((s, "shunt", StaticShunt(s.g, s.b), s.bus, None) for s in case.shunts),
        *(
            (b, "branch", _branch_model(b, dynamic_lines), b.from_bus, b.to_bus)
            for b in case.branches
        ),
    ]
    at: dict[int | None, Any] = {bus.number: i for i, bus in enumerate(case.buses)}
    units, numbers = [], {}
    for record, kind, device, bus, remote in devices:
        if record.in_service:
            parts, values = take_apart(record.name, device)
            units.append(Unit(record.name, kind, at[bus], at.get(remote), parts))
            numbers.update(values)
    for generator in case.generators:
        numbers.update({f"{generator.name}.{k}": getattr(generator, k) for k in GENERATOR_INPUTS})

    layout = layout_of(Blueprint(topology_of(case), tuple(units), case.base_power, case.frequency))
    values = np.ones(layout.n_values)  # The values without a path say that each unit is online.
    values[layout.guess] = starting_voltages(case)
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
        system = System(jnp.asarray(values), layout)
    start(system)
    return system
