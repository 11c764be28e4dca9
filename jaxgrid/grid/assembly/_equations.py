"""The grid as a DAE: units' states, Kirchhoff's current law at each bus, and the network frame.

The frame turns with the online machines' centre of inertia, else with the mean of the
grid-forming units, and at nominal speed while an ideal source is online. A system that has
settled off nominal frequency is then at rest, and the solver's steps can grow.
"""

from functools import partial
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...dae._blocks import factor_blocks
from ...dae._indexing import add_at, take
from ...dae._problem import AbstractEquations, AbstractFactors, Change, Matrix
from ...devices._network import LEAK
from ...devices._phasor import Phasor
from ._banks import Bank, Units
from ._evaluation import Evaluation, Fields, Surroundings, gathered
from ._layout import Layout
from ._packing import join
from ._paths import Positions
from ._ports import ADDED, FRAME_SIGNALS, Section

Vector: TypeAlias = Float[Array, " unknowns"]


def at_buses(layout: Layout, fixed: Fields, voltage: Phasor, frame_speed: Any) -> Surroundings:
    """Return what the units see, given the voltage of each bus."""

    def around(name: str, j: int, units: Units) -> Array:
        if name == "frame_speed":
            return jnp.full(len(units), frame_speed)
        if name == "rating":
            return take(fixed[layout.values.rating], units)
        part: Any = voltage.imag if j else voltage.real
        return take(part, layout.terminals[name.removesuffix("voltage")].of(units))

    return around


def unit_scale(layout: Layout, fixed: Fields) -> Float[Array, " units"]:
    """Return each unit's base power over the system's."""
    return fixed[layout.values.rating] / layout.blueprint.base_power


def _fields(layout: Layout, fixed: Array, varying: Array) -> tuple[Fields, Fields]:
    return layout.values.fixed.split(fixed), layout.values.varying.split(varying)


@partial(jax.jit, static_argnums=(0, 1))
def _units(
    layout: Layout, section: Section, values: tuple[Array, Array], local: Any, ports: Array
) -> tuple[list[Array], list[Array], Array]:
    """Return the states' rates, what the units' ports add before their gains, and the regime."""
    fixed, varying = _fields(layout, *values)
    states = [] if local is None else layout.local.split(local)
    around = section.surroundings(ports, fixed[layout.values.rating])
    evaluation = Evaluation(layout.banks, fixed, varying, states, around)
    rates, regimes = (
        [leaf for bank in section.banks for leaf in evaluation.results(bank, group)]
        for group in ("rate", "regime")
    )
    currents = [
        evaluation.signal(f"{prefix}injection", j, units)
        for prefix, (units, _) in section.terminals.items()
        for j in (0, 1)
    ]
    if any(bank.positions("output", ADDED) for bank in section.banks):
        units = section.terminals[""].units  # They come first, since prefixes are sorted.
        currents[:2] = [currents[j] + evaluation.signal(ADDED, j, units) for j in (0, 1)]
    slips = [
        (bank.units, evaluation.results(bank, "output", bank.positions("output", name))[0] - 1)
        for bank in section.banks
        if (name := FRAME_SIGNALS.get(bank.model.role or ""))
    ]
    regime = join([jnp.zeros(0, jnp.int32), *regimes])
    return rates, [*currents, gathered(slips, section.units)], regime


class GridEquations(AbstractEquations):
    """The equations between two events.

    Attributes:
        gain: For each active and then each passive port, what turns its unit's output into a term
            of the shared equation.
        switches: Whether there may be faults and open branches, whose terms are otherwise left out.
    """

    mass: Vector
    layout: Layout = eqx.field(static=True)
    fixed: Float[Array, " fixed"]
    varying: Float[Array, " varying"]
    gain: Float[Array, " ports"]
    switches: bool = eqx.field(static=True)

    def _online(self) -> Bool[Array, " units"]:
        return self.layout.values.is_online(self.varying)

    def _active(self, entries: Array) -> tuple[Array, Array]:
        """Return the results of the active units and the frame, and the regime."""
        layout, values = self.layout, (self.fixed, self.varying)
        local, ports = jnp.split(entries, [layout.local.size])
        rates, terms, regime = _units(layout, layout.active, values, local, ports)
        frame_slip = ports[-1:]
        rows = layout.local.join([*rates, layout.base_speed * frame_slip])
        # Without a switching event, only generators go out of service.
        if (layout.zeroed & (self.switches | (layout.owner < layout.n_generators))).any():
            # An open line's current is zero, and recloses from there.
            opened = ~take(self._online(), layout.owner) & layout.zeroed
            rows = jnp.where(jnp.append(opened, False), -local, rows)
        terms = self.gain[: len(ports)] * jnp.concatenate([*terms, -frame_slip])
        return jnp.append(rows, terms), regime

    def _passive(self, ports: Array) -> Array:
        """Return what the passive units and the faults add."""
        layout, values = self.layout, self.layout.values
        _, terms, _ = _units(layout, layout.passive, (self.fixed, self.varying), None, ports)
        lost = Phasor(*jnp.zeros((2, layout.n_buses)))
        if self.switches:
            g, b = (take(self.varying, index) for index in values.varying.indices[values.faults])
            voltage = Phasor(*(take(ports, index) for index in layout.passive.ports.indices[-1]))
            lost = voltage * Phasor(g + LEAK * ~self._online().all(), b)
        return self.gain[-len(ports) :] * jnp.concatenate([*terms, -lost.real, -lost.imag])

    def rhs(self, t: Array, y: Vector) -> Vector:
        return self.rhs_and_regime(t, y)[0]

    def rhs_and_regime(self, t: Array, y: Vector) -> tuple[Vector, Array]:
        structure = self.layout.structure
        entries, ports = structure.spread(y)
        results, regime = self._active(entries)
        return structure.gather(results, self._passive(ports)), regime

    def _functions(self) -> tuple[Any, Any]:
        return (lambda entries: self._active(entries)[0]), self._passive

    def derivatives(self, y: Vector) -> list[Array]:
        """Return those of the active and of the passive elements, as `Elements` has them."""
        kinds = self.layout.structure.active, self.layout.structure.passive
        return [x.derivatives(f, y) for x, f in zip(kinds, self._functions(), strict=True)]

    def factor(
        self, t: Array, y: Vector, matrix: Matrix, change: Change | None = None
    ) -> AbstractFactors:
        layout = self.layout
        if change is not None:
            counts = jnp.zeros(len(layout.active.elements), jnp.int32)
            counts = add_at(counts, layout.limited, change.switched.astype(jnp.int32))
            change = change._replace(switched=counts > 0)
        return factor_blocks(layout.structure, *self._functions(), y, matrix, change)

    def multiplier_weights(self) -> tuple[Vector, ...]:
        """Beside an infinite bus, the multiplier of the frame's speed hides those of the buses."""
        usual = super().multiplier_weights()
        if not self.layout.with_role("source"):
            return usual
        return *usual, usual[-1] * (np.arange(len(self.mass)) < len(self.mass) - 1)

    def active(self) -> Bool[Array, " unknowns"]:
        moving = take(self._online(), self.layout.owner) | self.layout.zeroed
        return jnp.concatenate([moving, jnp.ones(len(self.mass) - len(moving), bool)])

    def at(self, y: Vector) -> Evaluation:
        """Return the evaluation of the models at `y`."""
        layout = self.layout
        fixed, varying = _fields(layout, self.fixed, self.varying)
        around = at_buses(layout, fixed, layout.voltage(y), 1 + y[-1])
        states = layout.local.split(y[: layout.local.size])
        return Evaluation(layout.banks, fixed, varying, states, around)

    def bounds(self, t: Array, y: Vector) -> tuple[Vector, Vector] | None:
        bounded = any(bank.leaves["bound"] for bank in self.layout.banks)
        return _bounds(self, y) if bounded else None


@jax.jit
def _bounds(equations: GridEquations, y: Vector) -> tuple[Vector, Vector]:
    layout, evaluation = equations.layout, equations.at(y)
    pieces: list[list[tuple[Any, Array]]] = [[], []]
    for bank in layout.banks:
        for i, end in enumerate(evaluation.results(bank, "bound")):
            (field,) = bank.fields_of(bank.leaves["bound"][i].name)
            pieces[i % 2].append(_entries(layout, field, end))
    every = np.arange(len(y))
    return gathered(pieces[0], every, -jnp.inf), gathered(pieces[1], every, jnp.inf)


def _entries(layout: Layout, field: int, value: Array) -> tuple[Positions, Array]:
    """Return the positions of a field of the states, and a unit's value for each of them."""
    index = layout.local.indices[field]
    value = jnp.expand_dims(value, range(1, 1 + index.ndim - value.ndim))
    return index.ravel(), jnp.broadcast_to(value, index.shape).ravel()


def _mass(layout: Layout, fixed: Fields, varying: Fields) -> Vector:
    evaluation = Evaluation(layout.banks, fixed, varying, [], lambda *_: jnp.zeros(0))
    online, pieces = varying[layout.values.online], []
    capacitance = jnp.zeros(layout.n_buses)
    for bank in layout.banks:
        for leaf, mass in zip(bank.leaves["mass"], evaluation.results(bank, "mass"), strict=True):
            pieces += [_entries(layout, field, mass) for field in bank.fields_of(leaf.name)]
            if not bank.fields_of(leaf.name):
                buses = layout.terminals[leaf.name.removesuffix("voltage")].of(bank.units)
                share = take(online * unit_scale(layout, fixed), bank.units) / layout.base_speed
                capacitance = add_at(capacitance, buses, mass * share)
    states = gathered(pieces, np.arange(layout.n_states), 1.0)
    if layout.zeroed.any():
        states = jnp.where(layout.zeroed, take(online, layout.owner) > 0, 1) * states
    return jnp.concatenate([states, jnp.ones(1), capacitance, capacitance, jnp.zeros(1)])


def _gain(layout: Layout, fixed: Fields, varying: Fields) -> Float[Array, " ports"]:
    scale = unit_scale(layout, fixed) * varying[layout.values.online]

    def weights(role: str) -> Array:
        def weight(bank: Bank) -> Array:
            if role != "machine":
                return jnp.ones(len(bank.units))
            i = [parameter.name for parameter in bank.part.parameters].index("H")
            return (varying if bank.part.parameters[i].steppable else fixed)[bank.fields[i]]

        pieces = [(bank.units, weight(bank)) for bank in layout.with_role(role)]
        return scale * gathered(pieces, np.arange(len(scale)))

    machines = weights("machine")
    frame = jnp.where(machines.sum() > 0, machines, weights("forming"))
    frame = jnp.where(weights("source").sum() > 0, 0, frame)
    frame = frame / jnp.where(frame.sum() > 0, frame.sum(), 1)
    # Each port takes its unit's scale, its unit's share of the frame, or 1.
    rows, n = [], len(scale)
    for section in (layout.active, layout.passive):
        rows += [units for units, _ in section.terminals.values() for _ in range(2)]
        rows += [n + section.units, np.full(section.ports.indices[-1].size, 2 * n)]
    return take(jnp.concatenate([scale, frame, jnp.ones(1)]), np.concatenate(rows))


@partial(jax.jit, static_argnums=(0, 3))
def grid_equations(
    layout: Layout, fixed: Array, varying: Array, switches: bool = False
) -> GridEquations:
    """Return the equations for the given values."""
    fields = _fields(layout, fixed, varying)
    fields = fields[0], [layout.values.connected(varying), *fields[1][1:]]  # The flags come first.
    mass, gain = _mass(layout, *fields), _gain(layout, *fields)
    return GridEquations(mass, layout, fixed, varying, gain, switches)
