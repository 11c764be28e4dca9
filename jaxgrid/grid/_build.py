"""From the records of a `Case` to a `System`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from ..devices._network import DynamicLine, ImpedanceLoad, MixedLoad, StaticBranch, StaticShunt
from ._blueprint import Blueprint, Unit, take_apart
from ._dispatch import network_of_grid, starting_voltages, supported, topology_of, within_limits
from ._layout import GENERATOR_INPUTS, layout_of
from ._records import Branch, Line, Load
from ._system import System, start

if TYPE_CHECKING:
    from ._case import Case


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


def _load_model(d: Load) -> ImpedanceLoad | MixedLoad:
    parts = (d.p_current, d.q_current, d.p_impedance, d.q_impedance)
    return MixedLoad(d.p, d.q, *parts) if any(parts) else ImpedanceLoad(d.p, d.q)


def build_system(case: "Case", dynamic_lines: bool, unsupported: str, limits: bool) -> System:
    """Return the system of everything in service, once it has been shown to start at rest."""
    grid = supported(case, unsupported)
    unmodelled = [g.name for g in grid.generators if g.model is None]
    if unmodelled:
        raise ValueError(
            f"These generators have no dynamic model: {unmodelled}. Give each a `model`."
        )
    if limits:
        topology = topology_of(grid, case.sharing)
        network = within_limits(grid, topology, network_of_grid(grid, topology))
        pairs = zip(
            grid.generators, network.holding, np.asarray(network.scheduled.imag), strict=True
        )
        grid = grid._replace(
            generators=[g if holds else replace(g, v_set=None, q=float(q)) for g, holds, q in pairs]
        )
    devices: list[tuple[Any, Any, Any, int, int | None]] = [
        *((g, "generator", g.model, g.bus, g.remote_bus) for g in grid.generators),
        *((d, "load", _load_model(d), d.bus, None) for d in grid.loads),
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
