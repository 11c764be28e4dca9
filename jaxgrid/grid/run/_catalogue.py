"""Every output of a system: its name, the unknowns that it needs, and how it follows from them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ...dae._indexing import take
from ...devices._phasor import Phasor
from ..assembly import Bank, Evaluation, Fields, Layout, Leaf, Need, at_buses, unit_scale

# What a unit's `active_power` counts: generation, or else what flows into it from the bus.
_GENERATED, _DRAWN = 1.0, -1.0
DEAD = 1e-3  # pu; below this a bus has no source.


def is_dark(layout: Layout, magnitude: Array, varying: Array) -> Array:
    """Return which buses have no source. While a fault is on, only a voltage of zero shows that."""
    faults = take(varying, layout.values.fault_places)
    return magnitude < jnp.where(jnp.abs(faults).max() < 0.01, DEAD, 1e-12)


class Instant:
    """A system at one time, in a frame that lags the network's by `turn`.

    Args:
        unknowns: The fields of the states, the buses' deviations in frequency, the two parts of
            their voltages, and the frame's slip.
        angles: The unwrapped angles of the buses at the start.
    """

    def __init__(
        self,
        layout: Layout,
        unknowns: Fields,
        turn: Array,
        fixed: Array,
        varying: Array,
        angles: Array,
    ) -> None:
        *states, deviation, real, imag, slip = unknowns
        rotation, own = Phasor.unit(turn), Phasor(real, imag)
        self.voltage, self.magnitude = own * rotation, jnp.asarray(abs(own))
        self.frequency = lambda: jnp.where(
            is_dark(layout, self.magnitude, varying), 0, layout.blueprint.frequency + deviation
        )
        self.angle = angles + (own * Phasor.unit(angles).conj()).angle() + turn
        # Turning the states turns every output that is computed from them.
        for bank in layout.banks:
            for fields in map(bank.fields_of, bank.model.rotating):
                old = [states[field] for field in fields]
                new = jax.tree.leaves(Phasor(*old) * rotation) if old[1:] else [old[0] + turn]
                for field, value in zip(fields, new, strict=True):
                    states[field] = value
        self.states, self.online = states, layout.values.is_online(varying)
        fields = layout.values.fixed.split(fixed), layout.values.varying.split(varying)
        self.scale = unit_scale(layout, fields[0]) * layout.values.connected(varying)
        around = at_buses(layout, fields[0], self.voltage, 1 + slip)
        self.models = Evaluation(layout.banks, *fields, states, around)


class Block(NamedTuple):
    """One quantity of all buses, or of a bank's units."""

    needs: frozenset[Need]
    value: Callable[[Instant], Any]


_VOLTAGE = frozenset({("voltage", 0)})
_OF_BUSES = {
    "voltage_magnitude": Block(_VOLTAGE, lambda now: now.magnitude),
    "voltage_angle": Block(_VOLTAGE, lambda now: now.angle),
    "voltage_real": Block(_VOLTAGE, lambda now: now.voltage.real),
    "voltage_imag": Block(_VOLTAGE, lambda now: now.voltage.imag),
}


def _columns(
    leaves: Sequence[Leaf], blocks: Sequence[Block], hidden: Collection[str]
) -> dict[str, Block]:
    """Return each real number of some leaves, and then each phasor's magnitude."""

    def entry(block: Block, index: tuple[int, ...]) -> Block:
        return block._replace(value=lambda now: block.value(now)[:, *index]) if index else block

    def magnitude(real: Block, imag: Block) -> Block:
        return Block(
            real.needs | imag.needs, lambda now: abs(Phasor(real.value(now), imag.value(now)))
        )

    shown = [i for i, leaf in enumerate(leaves) if leaf.name not in hidden]
    columns = {
        name: entry(blocks[i], index)
        for i in sorted(shown, key=lambda i: leaves[i].name)
        for name, index in leaves[i].scalars()
    }
    for i in shown:
        if leaves[i].part == "_real" and leaves[i].label == leaves[i].name and not leaves[i].shape:
            columns[f"{leaves[i].name}_magnitude"] = magnitude(*blocks[i : i + 2])
    return columns


def _powers(layout: Layout, bank: Bank, prefix: str, current: Sequence[Block]) -> dict[str, Block]:
    generates = bank.units < layout.n_generators

    def power(now: Instant) -> Phasor:
        voltage = Phasor(*(now.models.signal(f"{prefix}voltage", j, bank.units) for j in (0, 1)))
        scale = take(now.scale, bank.units) * np.where(generates, _GENERATED, _DRAWN)
        return voltage * Phasor(*(part.value(now) for part in current)).conj() * scale

    needs = _VOLTAGE.union(*(part.needs for part in current))
    return {
        f"{prefix}active_power": Block(needs, lambda now: power(now).real),
        f"{prefix}reactive_power": Block(needs, lambda now: power(now).imag),
    }


def _of_bank(layout: Layout, bank: Bank) -> dict[str, Block]:
    outputs = [
        Block(
            layout.banks.needs(bank, "output", i, bank.units),
            lambda now, i=i: now.models.results(bank, "output", [i])[0],
        )
        for i in range(len(bank.leaves["output"]))
    ]
    states = [
        Block(frozenset({(bank, i)}), lambda now, field=field: now.states[field])
        for i, field in enumerate(bank.state_fields)
    ]
    currents = {prefix: f"{prefix}injection" for prefix in ("", "remote_", *layout.terminals)}
    hidden = *currents.values(), *bank.model.internal
    shown = _columns(bank.leaves["output"], outputs, hidden)
    for prefix, name in currents.items():
        if prefix != "remote_" and (found := bank.positions("output", name)):
            shown |= _powers(layout, bank, prefix, [outputs[i] for i in found])
    for name, block in _columns(bank.leaves["start"], states, ()).items():
        if name not in hidden:
            shown[bank.part.path("", name)[1:]] = block

    def while_online(block: Block) -> Block:
        return block._replace(
            value=lambda now: jnp.where(take(now.online, bank.units), block.value(now), 0)
        )

    return {name: while_online(block) for name, block in shown.items()}


class Catalogue:
    """The outputs of a layout.

    Attributes:
        fields: The positions of each of an `Instant`'s unknowns.
        places: The block and the row of each output, buses first and then unit by unit.
        every: Those, and then the buses' frequencies, which a run has to be asked to measure.
    """

    def __init__(self, layout: Layout) -> None:
        first, n = layout.local.size, layout.n_buses
        measured = len(layout.unknown_names) + np.arange(n)  # They follow the unknowns.
        self.fields = [*layout.local.indices, measured, *(first + np.arange(2 * n).reshape(2, n))]
        self.fields.append(np.array(first + 2 * n))
        self.blocks: list[Block] = []
        owners: dict[str, dict[str, tuple[int, int]]] = {
            name: {} for name in (*layout.topology.buses, *layout.position)
        }

        def add(names: Sequence[str], blocks: Mapping[str, Block]) -> None:
            for quantity, block in blocks.items():
                for row, name in enumerate(names):
                    owners[name][f"{name}.{quantity}"] = len(self.blocks), row
                self.blocks.append(block)

        add(layout.topology.buses, _OF_BUSES)
        for bank in layout.banks:
            add([layout.units[i].name for i in bank.units], _of_bank(layout, bank))
        self.places = {name: place for own in owners.values() for name, place in own.items()}
        buses = enumerate(layout.topology.buses)
        self.every = self.places | {f"{bus}.frequency": (len(self.blocks), i) for i, bus in buses}
        self.blocks.append(Block(_VOLTAGE | {("deviation", 0)}, lambda now: now.frequency()))

    def fields_for(self, block: int) -> set[int]:
        """Return which of `fields` a block depends on."""
        found, last = set(), len(self.fields) - 1
        for source, i in self.blocks[block].needs:
            if isinstance(source, Bank):
                name = source.leaves["start"][i].name
                turns = name in source.model.rotating
                found.update(source.fields_of(name) if turns else [source.state_fields[i]])
            elif source == "deviation":
                found.add(last - 3)
            elif source != "rating":
                found.update([last] if source == "frame_speed" else [last - 2, last - 1])
        return found


catalogue_of = lru_cache(maxsize=64)(Catalogue)
