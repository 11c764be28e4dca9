"""Named results from sampled unknowns. Only the unknowns that they need are sampled."""

from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._names import select
from .._solution import Directory, Table
from ..dae._indexing import take
from ..devices._phasor import Phasor
from ._banks import Fields, is_phasor
from ._dependence import follow
from ._equations import at_buses, give_outputs, unit_scale
from ._layout import Layout, scalar_names
from ._schedule import GridDAE
from ._start import SteadyState

# What a unit's `active_power` counts: generation, or else what flows into it from its first bus.
_SIGN = {"generator": 1.0, "load": -1.0, "shunt": -1.0, "branch": -1.0}


def _columns(tree: dict[str, Any]) -> dict[str, Array]:
    """Return each real number in a tree of arrays over units, and each phasor's magnitude."""
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), tree)
    leaves = jax.tree.leaves(tree)
    columns = {
        name: leaves[leaf][:, *index] if index else leaves[leaf]
        for name, leaf, index in scalar_names(one)
    }
    for name, value in tree.items():
        if is_phasor(value) and value.real.ndim == 1:
            columns[f"{name}_magnitude"] = abs(value)
    return columns


class _Catalogue:
    """Every output of a layout, as blocks that each hold one quantity of several units.

    Attributes:
        places: The block and the row of each output, buses first and then unit by unit.
        needs: For each block, the fields of the unknowns that it depends on.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        n = layout.n_buses
        self.fields = [*layout.local.indices, *(layout.local.size + np.arange(2 * n).reshape(2, n))]
        self.fields.append(np.array(layout.local.size + 2 * n))
        self.evaluate = jax.jit(self._evaluate, inline=True)
        self._names: list[list[str]] = []

        def shape(*dims: int) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct(dims, float)

        unknowns = [shape(*index.shape) for index in self.fields]
        rest = shape(), shape(layout.fixed.size), shape(layout.live.size), shape(n)
        jaxpr = jax.make_jaxpr(self.evaluate)(unknowns, *rest).jaxpr
        self.needs = follow(jaxpr, [frozenset({i}) for i in range(len(unknowns))])

        rank = {name: i for i, name in enumerate([*layout.topology.buses, *layout.position])}
        places = [
            (name, (b, r)) for b, names in enumerate(self._names) for r, name in enumerate(names)
        ]
        self.places = dict(sorted(places, key=lambda item: rank[item[0].partition(".")[0]]))

    def _evaluate(
        self, unknowns: Fields, turn: Array, fixed_values: Array, live_values: Array, angles: Array
    ) -> list[Array]:
        """Return every block at one time, in a frame that lags the network's by `turn`."""
        layout = self.layout
        fixed, live = layout.fixed.split(fixed_values), layout.live.split(live_values)
        *states, real, imag, slip = unknowns
        rotation, voltage = Phasor.unit(turn), Phasor(real, imag)
        # Turning the states turns every output that is computed from them.
        for bank in layout.banks:
            for name in bank.part.skeleton.rotating:
                field = bank.named_state()[name]
                if is_phasor(field):
                    turned = Phasor(states[field.real], states[field.imag]) * rotation
                    states[field.real], states[field.imag] = turned.real, turned.imag  # pyright: ignore[reportArgumentType, reportCallIssue]
                else:
                    states[field] = states[field] + turn
        router = at_buses(layout, voltage * rotation, 1 + slip)
        outputs = give_outputs(layout, fixed, live, states, router)

        buses = {
            "voltage_magnitude": abs(voltage),
            "voltage_angle": angles + (voltage * Phasor.unit(angles).conj()).angle() + turn,
            "voltage_real": (voltage * rotation).real,
            "voltage_imag": (voltage * rotation).imag,
        }
        self._names = [[f"{bus}.{name}" for bus in layout.topology.buses] for name in buses]
        blocks = list(buses.values())
        scale = unit_scale(layout, fixed) * np.array([_SIGN[unit.kind] for unit in layout.units])
        for bank, given in zip(layout.banks, outputs, strict=True):
            hidden = ("injection", "remote_injection", *bank.part.skeleton.internal)
            shown = _columns({name: x for name, x in given.items() if name not in hidden})
            if "injection" in given:
                power = router.fetch("voltage", bank.units) * given["injection"].conj()
                power = power * take(scale, bank.units)
                shown |= {"active_power": power.real, "reactive_power": power.imag}
            if bank.state is not None:
                for name, column in _columns(bank.states(states)._asdict()).items():
                    if name not in hidden:
                        shown[bank.part.path("", name)[1:]] = column
            online = take(live[layout.online_field], bank.units) > 0.5
            for name, column in shown.items():
                self._names.append([f"{layout.units[i].name}.{name}" for i in bank.units])
                blocks.append(jnp.where(online, column, 0))
        return blocks


_catalogue = lru_cache(maxsize=64)(_Catalogue)


def output_names(layout: Layout) -> dict[str, tuple[int, int]]:
    """Return the names of all outputs of a layout, as keys."""
    return _catalogue(layout).places


class Selection:
    """Some outputs of a layout, with angles and phasors in a chosen frame.

    Attributes:
        reference: The unknown from which that frame is found.
    """

    def __init__(self, layout: Layout, names: tuple[str, ...], frame: str | None) -> None:
        self.layout, self._catalogue = layout, _catalogue(layout)
        self._rows: dict[int, list[int]] = {}
        numbers, places = {}, []
        for name in names:
            block, row = self._catalogue.places[name]
            rows = self._rows.setdefault(block, [])
            places.append((name, (numbers.setdefault(block, len(numbers)), len(rows))))
            rows.append(row)
        self.directory = Directory(places)
        self._fields = sorted(frozenset().union(*(self._catalogue.needs[b] for b in self._rows)))
        self.reference = layout.frame_angle
        if frame is not None:
            rotors = {
                layout.units[i].name: int(index)
                for bank in layout.with_role("machine")
                for name in bank.part.skeleton.rotating[:1]
                for i, index in zip(
                    bank.units, layout.local.indices[bank.named_state()[name]], strict=True
                )
            }
            self.reference = rotors[select(frame, rotors, "synchronous machine")[0]]

    @cached_property
    def saved(self) -> tuple[int, ...]:
        """The positions of the unknowns to sample."""
        indices = [self._catalogue.fields[field].ravel() for field in self._fields]
        return (*(int(i) for index in indices for i in index), self.reference)

    def table(
        self, samples: Float[Array, "times saved"], ts: Array, dae: GridDAE, steady: SteadyState
    ) -> Table:
        """Return the outputs, given the samples of `saved`."""
        indices = self._catalogue.fields
        sizes = [indices[field].size for field in self._fields]
        nominal = self.reference == self.layout.frame_angle

        def at(sample: Array, piece: Array) -> list[Array]:
            *pieces, reference = jax.lax.split(sample, [*sizes, 1])
            unknowns = [jnp.zeros(index.shape) for index in indices]
            for field, values in zip(self._fields, pieces, strict=True):
                unknowns[field] = values.reshape(indices[field].shape)
            turn = reference[0] if nominal else steady.y[self.reference] - reference[0]
            blocks = self._catalogue.evaluate(
                unknowns, turn, dae.fixed, dae.live_values(piece), steady.angles
            )
            return [take(blocks[block], np.array(rows)) for block, rows in self._rows.items()]

        return Table(tuple(jax.vmap(at, out_axes=1)(samples, dae.piece(ts))), self.directory)


_selection = lru_cache(maxsize=256)(Selection)


@lru_cache(maxsize=256)
def choose(layout: Layout, patterns: tuple[str, ...], frame: str | None) -> Selection:
    """Return one `Selection` for all patterns that give the same outputs."""
    return _selection(layout, select(patterns, output_names(layout), "output"), frame)
