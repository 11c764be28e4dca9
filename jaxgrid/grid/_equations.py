"""The grid as a DAE: units' states, Kirchhoff's current law at each bus, and the network frame.

The frame turns with the online machines' centre of inertia, else with the mean of the
grid-forming units, and at nominal speed while an ideal source is online. A system that has
settled off nominal frequency is then at rest, and the solver's steps can grow.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..dae._blocks import factor_blocks
from ..dae._indexing import add_at, take
from ..dae._problem import AbstractEquations, AbstractFactors, Change, Matrix
from ..devices._network import DynamicLine
from ..devices._phasor import Phasor
from ._banks import Bank, Fields, Router
from ._layout import Layout
from ._packing import join
from ._pattern import FRAME_SIGNALS
from ._ports import Section

Vector = Float[Array, " unknowns"]
_LEAK = 1e-8  # pu to ground at each bus while anything is open, so that a dead bus reads zero.


def _terminals(
    layout: Layout, units: Any, remotes: Any, voltage: Phasor, remote_voltage: Phasor, speed: Array
) -> Router:
    """Return a router that holds what some units see of the network."""
    router = Router(len(layout.units))
    router.give(units, {"voltage": voltage, "frame_speed": speed})
    router.give(remotes, {"remote_voltage": remote_voltage})
    return router


def at_buses(layout: Layout, voltage: Phasor, frame_speed: Any) -> Router:
    """Return a router that holds what each unit sees, given the voltage of each bus."""
    near = jax.tree.map(lambda v: take(v, layout.bus), voltage)
    far = jax.tree.map(lambda v: take(v, layout.remote_bus), voltage)
    units = np.arange(len(layout.units))
    return _terminals(layout, units, layout.remotes, near, far, jnp.full(len(units), frame_speed))


def give_ratings(layout: Layout, fixed: Fields, router: Router) -> None:
    router.give(np.arange(layout.n_generators), {"rating": fixed[layout.input_fields["rating"]]})


def give_outputs(
    layout: Layout,
    fixed: Fields,
    live: Fields,
    states: Fields,
    router: Router,
    banks: Sequence[Bank] | None = None,
) -> list[dict[str, Any]]:
    """Evaluate the outputs of each bank in turn, adding them to `router`."""
    outputs = []
    give_ratings(layout, fixed, router)
    for bank in layout.banks if banks is None else banks:
        outputs.append(bank.call("outputs", fixed, live, bank.states(states), router))
        router.give(bank.units, outputs[-1])
    return outputs


def unit_scale(layout: Layout, fixed: Fields) -> Float[Array, " units"]:
    """Return each unit's base power over the system's."""
    ratings = fixed[layout.input_fields["rating"]] / layout.blueprint.base_power
    return jnp.concatenate([ratings, jnp.ones(len(layout.units) - layout.n_generators)])


def _fetch(router: Router, name: str, units: np.ndarray, blank: Callable[[Array], Any]) -> Any:
    """Return a signal of some units, which is `blank(zeros)` for those that do not give it."""
    rest = router.lacking(name, units)
    if len(rest) == len(units):
        return blank(jnp.zeros(len(units)))
    router.give(rest, {name: blank(jnp.zeros(len(rest)))})
    return router.fetch(name, units)


def _spread(layout: Layout, pieces: list[tuple[np.ndarray, Array]], units: np.ndarray) -> Array:
    """Return a value for each of `units`: that of its piece, or zero."""
    router = Router(len(layout.units))
    for own, value in pieces:
        router.give(own, {"value": value})
    return _fetch(router, "value", units, lambda zeros: zeros)


@partial(jax.jit, static_argnums=(0, 1))
def _units(
    layout: Layout, section: Section, fixed: Array, live: Array, local: Array | None, ports: Array
) -> tuple[list[Array], list[Array], Array]:
    """Return the states' right-hand sides, what the units' ports add before their gains, and the
    regime.
    """
    parameters = layout.fixed.split(fixed), layout.live.split(live)
    states = [] if local is None else layout.local.split(local)
    real, imag, slip, *far, _ = section.ports.split(ports)
    router = _terminals(
        layout, section.units, section.remotes, Phasor(real, imag), Phasor(*far), 1 + slip
    )
    outputs = give_outputs(layout, *parameters, states, router, section.banks)
    results = [
        bank.call("dynamics", *parameters, bank.states(states), router) for bank in section.banks
    ]
    near, far = (
        _fetch(router, name, units, lambda zeros: Phasor(zeros, zeros))
        for name, units in (("injection", section.units), ("remote_injection", section.remotes))
    )
    slips = [
        (bank.units, given[FRAME_SIGNALS[role]] - 1)
        for bank, given in zip(section.banks, outputs, strict=True)
        if (role := bank.part.skeleton.role) in FRAME_SIGNALS
    ]
    contributions = [
        near.real,
        near.imag,
        _spread(layout, slips, section.units),
        far.real,
        far.imag,
    ]
    regime = join([jnp.zeros(0, jnp.int32), *jax.tree.leaves([regime for _, regime in results])])
    return jax.tree.leaves([rates for rates, _ in results]), contributions, regime


def _of_branches(layout: Layout) -> Bool[np.ndarray, " states"]:
    return np.array([unit.kind == "branch" for unit in layout.units])[layout.owner]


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
    live: Float[Array, " live"]
    gain: Float[Array, " ports"]
    switches: bool = eqx.field(static=True)

    def _online(self) -> Bool[Array, " units"]:
        return take(self.live, self.layout.live.indices[self.layout.online_field]) > 0.5

    def _active(self, entries: Array) -> tuple[Array, Array]:
        """Return the results of the active units and the frame, and the regime."""
        layout = self.layout
        local, ports = jnp.split(entries, [layout.local.size])
        rates, terms, regime = _units(layout, layout.active, self.fixed, self.live, local, ports)
        frame_slip = ports[-1:]
        rows = layout.local.join([*rates, layout.base_speed * frame_slip])
        if self.switches and _of_branches(layout).any():
            # An open line's current is zero, and recloses from there.
            opened = ~take(self._online(), layout.owner) & _of_branches(layout)
            rows = jnp.where(jnp.append(opened, False), -local, rows)
        terms = self.gain[: len(ports)] * jnp.concatenate([*terms, -frame_slip])
        return jnp.append(rows, terms), regime

    def _passive(self, ports: Array) -> Array:
        """Return what the passive units and the faults add."""
        layout = self.layout
        _, terms, _ = _units(layout, layout.passive, self.fixed, self.live, None, ports)
        lost = Phasor(*jnp.zeros((2, layout.n_buses)))
        if self.switches:
            g, b = (take(self.live, index) for index in layout.live.indices[layout.fault_field])
            voltage = Phasor(*(take(ports, index) for index in layout.passive.ports.indices[-1]))
            lost = voltage * Phasor(g + _LEAK * ~self._online().all(), b)
        return self.gain[-len(ports) :] * jnp.concatenate([*terms, -lost.real, -lost.imag])

    def rhs(self, t: Array, y: Vector) -> Vector:
        return self.rhs_and_regime(t, y)[0]

    def rhs_and_regime(self, t: Array, y: Vector) -> tuple[Vector, Array]:
        structure = self.layout.structure
        entries, ports = structure.spread(y)
        results, regime = self._active(entries)
        return structure.gather(results, self._passive(ports)), regime

    def factor(
        self, t: Array, y: Vector, matrix: Matrix, change: Change | None = None
    ) -> AbstractFactors:
        layout = self.layout
        if change is not None:
            counts = jnp.zeros(len(layout.active.elements), jnp.int32)
            counts = add_at(counts, layout.limited, change.switched.astype(jnp.int32))
            change = change._replace(switched=counts > 0)
        functions = (lambda entries: self._active(entries)[0]), self._passive
        return factor_blocks(layout.structure, *functions, y, matrix, change)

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
    local = equations.layout.local
    lower, upper = ([end] * len(local.indices) for end in (-jnp.inf, jnp.inf))
    for bank, bounds in equations.each_bank("bounds", y):
        for name, ends in bounds.items():
            field = bank.named_state()[name]
            lower[field], upper[field] = ends
    free = jnp.full(len(y) - local.size, jnp.inf)
    return jnp.append(local.join(lower), -free), jnp.append(local.join(upper), free)  # pyright: ignore[reportArgumentType]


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
        return scale * _spread(layout, pieces, np.arange(len(scale)))

    machines = weights("machine")
    frame = jnp.where(machines.sum() > 0, machines, weights("forming"))
    frame = jnp.where(weights("source").sum() > 0, 0, frame)
    frame = frame / jnp.where(frame.sum() > 0, frame.sum(), 1)
    gains = []
    for section in (layout.active, layout.passive):
        near, far = take(scale, section.units), take(scale, section.remotes)
        others = jnp.ones(section.ports.indices[-1].size)
        gains += [near, near, take(frame, section.units), far, far, others]
    return jnp.concatenate(gains)


@partial(jax.jit, static_argnums=(0, 3))
def grid_equations(
    layout: Layout, fixed: Array, live: Array, switches: bool = False
) -> GridEquations:
    """Return the equations for the given values."""
    fields = layout.fixed.split(fixed), layout.live.split(live)
    gain = _gain(layout, jnp.concatenate([fixed, live]), *fields)
    return GridEquations(_mass(layout, *fields), layout, fixed, live, gain, switches)
