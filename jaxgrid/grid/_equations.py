"""The grid as a DAE: units' states, Kirchhoff's current law at each bus, and the network frame.

The frame turns with the online machines' centre of inertia, else with the mean of the
grid-forming units, and at nominal speed while an ideal source is online. A system that has
settled off nominal frequency is then at rest, and the solver's steps can grow.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..dae._blocks import take
from ..dae._problem import AbstractEquations, AbstractFactors
from ..devices._network import DynamicLine
from ..devices._phasor import Phasor
from ._banks import Bank, Fields, Router
from ._layout import Layout
from ._packing import join

Vector = Float[Array, " unknowns"]
_FRAME_SIGNALS = {"machine": "speed", "forming": "frequency"}
_LEAK = 1e-8  # pu to ground at each bus while anything is open, so that a dead bus reads zero.


def terminals(
    layout: Layout, voltage: Phasor, remote_voltage: Phasor, frame_speed: Array
) -> Router:
    """Return a router that holds what each unit sees of the network."""
    router = Router(len(layout.units))
    router.give(np.arange(len(layout.units)), {"voltage": voltage, "frame_speed": frame_speed})
    router.give(layout.remotes, {"remote_voltage": remote_voltage})
    return router


def at_buses(layout: Layout, voltage: Phasor, frame_speed: Any) -> Router:
    """Return `terminals`, given the voltage of each bus."""
    near = jax.tree.map(lambda v: take(v, layout.bus), voltage)
    far = jax.tree.map(lambda v: take(v, layout.remote_bus), voltage)
    return terminals(layout, near, far, jnp.full(len(layout.units), frame_speed))


def give_ratings(layout: Layout, fixed: Fields, router: Router) -> None:
    router.give(np.arange(layout.n_generators), {"rating": fixed[layout.input_fields["rating"]]})


def give_outputs(
    layout: Layout, fixed: Fields, live: Fields, states: Fields, router: Router
) -> list[dict[str, Any]]:
    """Evaluate the outputs of each bank in turn, adding them to `router`."""
    outputs = []
    give_ratings(layout, fixed, router)
    for bank in layout.banks:
        outputs.append(bank.call("outputs", fixed, live, bank.states(states), router))
        router.give(bank.units, outputs[-1])
    return outputs


def unit_scale(layout: Layout, fixed: Fields) -> Float[Array, " units"]:
    """Return each unit's base power over the system's."""
    ratings = fixed[layout.input_fields["rating"]] / layout.blueprint.base_power
    return jnp.concatenate([ratings, jnp.ones(len(layout.units) - layout.n_generators)])


def _spread(layout: Layout, pieces: list[tuple[np.ndarray, Array]]) -> Float[Array, " units"]:
    """Return a value for each unit: that of its piece, or zero."""
    router, everyone = Router(len(layout.units)), np.arange(len(layout.units))
    for units, value in pieces:
        router.give(units, {"value": value})
    rest = router.lacking("value", everyone)
    router.give(rest, {"value": jnp.zeros(len(rest))})
    return router.fetch("value", everyone)


@partial(jax.jit, static_argnums=0)
def _elements(layout: Layout, fixed: Array, live: Array, local: Array, ports: Array) -> Any:
    """Return the right-hand sides of the states, what each port adds before its gain, and the
    regime.
    """
    parameters = layout.fixed.split(fixed), layout.live.split(live)
    states = layout.local.split(local)
    real, imag, slip, far_real, far_imag, frame_slip = layout.ports.split(ports)
    router = terminals(layout, Phasor(real, imag), Phasor(far_real, far_imag), 1 + slip)
    outputs = dict(
        zip(layout.banks, give_outputs(layout, *parameters, states, router), strict=True)
    )
    rates, regimes = zip(
        *(bank.call("dynamics", *parameters, bank.states(states), router) for bank in layout.banks),
        strict=True,
    )

    near = router.fetch("injection", np.arange(len(layout.units)))
    silent = router.lacking("remote_injection", layout.remotes)
    router.give(silent, {"remote_injection": Phasor(*jnp.zeros((2, len(silent))))})
    far = (
        router.fetch("remote_injection", layout.remotes)
        if len(far_real)
        else Phasor(far_real, far_imag)
    )
    slips = [
        (bank.units, outputs[bank][signal] - 1)
        for role, signal in _FRAME_SIGNALS.items()
        for bank in layout.with_role(role)
    ]
    contributions = [near.real, near.imag, _spread(layout, slips), far.real, far.imag, -frame_slip]
    rows = [*jax.tree.leaves(rates), layout.base_speed * frame_slip]
    regime = join([jnp.zeros(0, jnp.int32), *jax.tree.leaves(regimes)])
    return layout.local.join(rows), jnp.concatenate(contributions), regime


def _of_branches(layout: Layout) -> Bool[np.ndarray, " states"]:
    return np.array([unit.kind == "branch" for unit in layout.units])[layout.owner]


class GridEquations(AbstractEquations):
    """The equations between two events.

    Attributes:
        gain: For each port, what turns its unit's output into a term of the shared equation.
        switches: Whether there may be faults and open branches, whose terms are otherwise left out.
    """

    mass: Vector
    layout: Layout = eqx.field(static=True)
    fixed: Float[Array, " fixed"]
    live: Float[Array, " live"]
    gain: Float[Array, " ports"]
    switches: bool = eqx.field(static=True)

    def _online(self) -> Bool[Array, " units"]:
        return take(self.live, self.layout.live.indices[self.layout.online_field]) > 0.5

    def _function(self, local: Array, ports: Array) -> tuple[Array, Array]:
        return self._evaluate(local, ports)[:2]

    def _evaluate(self, local: Array, ports: Array) -> tuple[Array, Array, Array]:
        rows, contributions, regime = _elements(self.layout, self.fixed, self.live, local, ports)
        contributions = self.gain * contributions
        if not self.switches:
            return rows, contributions, regime
        layout, online = self.layout, self._online()
        g, b = (take(self.live, index) for index in layout.live.indices[layout.fault_field])
        voltage = Phasor(*(take(ports, index) for index in layout.bus_ports))
        lost = voltage * Phasor(g + _LEAK * ~online.all(), b)
        contributions = contributions.at[layout.bus_ports.ravel()].add(
            -jnp.concatenate([lost.real, lost.imag]), unique_indices=True
        )
        if _of_branches(layout).any():  # An open line's current is zero, and recloses from there.
            opened = ~take(online, layout.owner) & _of_branches(layout)
            rows = jnp.where(jnp.append(opened, False), -local, rows)
        return rows, contributions, regime

    def rhs(self, t: Array, y: Vector) -> Vector:
        return self.layout.structure.assemble(self._function, y)

    def rhs_and_regime(self, t: Array, y: Vector) -> tuple[Vector, Array]:
        structure = self.layout.structure
        rows, contributions, regime = self._evaluate(*structure.spread(y))
        return structure.gather(rows, contributions), regime

    def factor(
        self, t: Array, y: Vector, diagonal: Vector, rows: Array, columns: Vector
    ) -> AbstractFactors:
        return self.layout.structure.factor(self._function, y, diagonal, rows, columns)

    def active(self) -> Bool[Array, " unknowns"]:
        moving = take(self._online(), self.layout.owner) | _of_branches(self.layout)
        return jnp.concatenate([moving, jnp.ones(len(self.mass) - len(moving), bool)])

    def each_bank(self, method: str, y: Vector) -> Iterator[tuple[Bank, Any]]:
        """Yield what a method of the models returns at `y`, for the banks that return something."""
        layout = self.layout
        parameters = layout.fixed.split(self.fixed), layout.live.split(self.live)
        local, real, imag, slip = jax.lax.split(
            y, [layout.local.size, layout.n_buses, layout.n_buses, 1]
        )
        states, router = (
            layout.local.split(local),
            at_buses(layout, Phasor(real, imag), 1 + slip[0]),
        )
        give_outputs(layout, *parameters, states, router)
        for bank in layout.banks:
            if bank.results[method]:
                yield bank, bank.call(method, *parameters, bank.states(states), router)

    def bounds(self, t: Array, y: Vector) -> tuple[Vector, Vector] | None:
        return (
            _bounds(self, y) if any(bank.results["bounds"] for bank in self.layout.banks) else None
        )


@jax.jit
def _bounds(equations: GridEquations, y: Vector) -> tuple[Vector, Vector]:
    lower, upper = jnp.full_like(y, -jnp.inf), jnp.full_like(y, jnp.inf)
    for bank, bounds in equations.each_bank("bounds", y):
        for name, (low, high) in bounds.items():
            index = equations.layout.local.indices[bank.named_state()[name]]
            lower = lower.at[index].set(low, unique_indices=True)
            upper = upper.at[index].set(high, unique_indices=True)
    return lower, upper


def _mass(layout: Layout, fixed: Fields, live: Fields) -> Vector:
    states: list[Any] = [1.0] * len(layout.local.indices)
    capacitance = jnp.zeros(layout.n_buses)
    for bank in layout.banks:
        for name, mass in bank.call("mass", fixed, live, None, Router(0)).items():
            for field in jax.tree.leaves(bank.named_state()[name]):
                extra = layout.local.indices[field].ndim - mass.ndim
                states[field] = mass.reshape(mass.shape + (1,) * extra)
        if isinstance(bank.part.skeleton, DynamicLine):
            line: Any = bank.part.rebuild(bank.parameters(fixed, live))
            closed = take(live[layout.online_field], bank.units)
            for field in bank.state_fields:
                states[field] = states[field] * closed
            half = line.b * closed / (2 * layout.base_speed)
            ends = np.array([(layout.units[i].bus, layout.units[i].remote) for i in bank.units])
            capacitance = capacitance.at[ends].add(half[:, None])
    return jnp.concatenate([layout.local.join(states), capacitance, capacitance, jnp.zeros(1)])


def _gain(layout: Layout, values: Array, fixed: Fields, live: Fields) -> Float[Array, " ports"]:
    scale = unit_scale(layout, fixed) * live[layout.online_field]

    def weights(role: str) -> Array:
        pieces = [
            (
                bank.units,
                take(values, layout.slots(bank, "H"))
                if role == "machine"
                else jnp.ones(len(bank.units)),
            )
            for bank in layout.with_role(role)
        ]
        return scale * _spread(layout, pieces)

    machines = weights("machine")
    frame = jnp.where(machines.sum() > 0, machines, weights("forming"))
    frame = jnp.where(weights("source").sum() > 0, 0, frame)
    frame = frame / jnp.where(frame.sum() > 0, frame.sum(), 1)
    far = take(scale, layout.remotes)
    return jnp.concatenate([scale, scale, frame, far, far, jnp.ones(1)])


@partial(jax.jit, static_argnums=(0, 3))
def grid_equations(
    layout: Layout, fixed: Array, live: Array, switches: bool = False
) -> GridEquations:
    """Return the equations for the given values."""
    fields = layout.fixed.split(fixed), layout.live.split(live)
    gain = _gain(layout, jnp.concatenate([fixed, live]), *fields)
    return GridEquations(_mass(layout, *fields), layout, fixed, live, gain, switches)
