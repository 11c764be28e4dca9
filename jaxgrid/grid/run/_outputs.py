"""Named results from sampled unknowns. Only the unknowns that they need are sampled."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...common import select
from ...compiling import structure_digest
from ...dae._indexing import take
from ...results import Directory, is_bus_frequency
from ..assembly import Layout, SteadyState
from ._catalogue import Instant, catalogue_of


class Selection:
    """Some outputs of a layout, with angles and phasors in a chosen frame.

    Attributes:
        reference: The unknown from which that frame is found.
        measures: Whether any is a bus's frequency.
    """

    def __init__(self, layout: Layout, names: tuple[str, ...], frame: str | None) -> None:
        self.layout, self._catalogue = layout, catalogue_of(layout)
        self._rows: dict[int, list[int]] = {}
        numbers, places = {}, []
        for name in names:
            block, row = self._catalogue.every[name]
            rows = self._rows.setdefault(block, [])
            places.append((name, (numbers.setdefault(block, len(numbers)), len(rows))))
            rows.append(row)
        self.directory, self.measures = Directory(places), any(map(is_bus_frequency, names))
        self._fields = sorted(set().union(*map(self._catalogue.fields_for, self._rows)))
        self.reference = layout.frame_angle
        if frame is not None:
            rotors = {
                layout.units[i].name: int(index)
                for bank in layout.with_role("machine")
                for name in bank.model.rotating[:1]
                for i, index in zip(
                    bank.units, layout.local.indices[bank.fields_of(name)[0]], strict=True
                )
            }
            self.reference = rotors[select(frame, rotors, "synchronous machine")[0]]

    @cached_property
    def digest(self) -> str | None:
        return structure_digest([self.layout, [*self._rows.items()], self.reference])

    @cached_property
    def saved(self) -> tuple[int, ...]:
        """The positions of the unknowns to sample."""
        indices = [self._catalogue.fields[field].ravel() for field in self._fields]
        return (*(int(i) for index in indices for i in index), self.reference)

    def at(self, sample: Array, values: Any, angles: Array, origin: Any) -> list[Array]:
        """Return the outputs' blocks for one sample of `saved`.

        `values` has the `fixed` and the `varying` ones, and `origin` is the first `reference`.
        """
        indices, blocks = self._catalogue.fields, self._catalogue.blocks
        *pieces, reference = jax.lax.split(sample, [*(indices[i].size for i in self._fields), 1])
        unknowns = [jnp.zeros(index.shape) for index in indices]
        for field, piece in zip(self._fields, pieces, strict=True):
            unknowns[field] = piece.reshape(indices[field].shape)
        nominal = self.reference == self.layout.frame_angle
        turn = reference[0] if nominal else origin - reference[0]
        now = Instant(self.layout, unknowns, turn, values.fixed, values.varying, angles)
        return [take(blocks[i].value(now), np.array(rows)) for i, rows in self._rows.items()]

    def in_order(self, blocks: Sequence[Array]) -> Float[Array, " outputs *times"]:
        """Return the rows of the blocks in the order of the names."""
        starts = np.cumsum([0, *map(len, blocks)])
        rows = [starts[block] + row for block, row in self.directory.places.values()]
        return take(jnp.concatenate(blocks), np.array(rows))

    def blocks(
        self, samples: Float[Array, "times saved"], ts: Array, dae: Any, steady: SteadyState
    ) -> tuple[Float[Array, "rows times"], ...]:
        """Return the blocks of the outputs' `Table`, from samples of `saved` and a `GridDAE`."""

        def at(sample: Array, t: Array) -> list[Array]:
            values = SimpleNamespace(fixed=dae.fixed, varying=dae.varying_at(t))
            return self.at(sample, values, steady.angles, steady.y[self.reference])

        return tuple(jax.vmap(at, out_axes=1)(samples, ts))


selection_of = lru_cache(maxsize=256)(Selection)


@lru_cache(maxsize=256)
def choose(
    layout: Layout, patterns: tuple[str, ...], frame: str | None, measured: bool = False
) -> Selection:
    """Return one `Selection` for all patterns that give the same outputs.

    Unless they are `measured` anyway, only a pattern such as `bus_*.frequency` fits those.
    """
    catalogue = catalogue_of(layout)
    names = [
        name
        for pattern in patterns
        for name in select(
            pattern,
            catalogue.every if measured or is_bus_frequency(pattern) else catalogue.places,
            "output",
        )
    ]
    return selection_of(layout, tuple(dict.fromkeys(names)), frame)
