"""Named results from sampled unknowns. Only the unknowns that they need are sampled."""

from functools import cached_property, lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...common import select
from ...compiling import structure_digest
from ...dae._indexing import take
from ...results import Directory
from ..assembly import Layout, SteadyState
from ._catalogue import Instant, catalogue_of
from ._schedule import GridDAE


class Selection:
    """Some outputs of a layout, with angles and phasors in a chosen frame.

    Attributes:
        reference: The unknown from which that frame is found.
    """

    def __init__(self, layout: Layout, names: tuple[str, ...], frame: str | None) -> None:
        self.layout, self._catalogue = layout, catalogue_of(layout)
        self._rows: dict[int, list[int]] = {}
        numbers, places = {}, []
        for name in names:
            block, row = self._catalogue.places[name]
            rows = self._rows.setdefault(block, [])
            places.append((name, (numbers.setdefault(block, len(numbers)), len(rows))))
            rows.append(row)
        self.directory = Directory(places)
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

    def blocks(
        self, samples: Float[Array, "times saved"], ts: Array, dae: GridDAE, steady: SteadyState
    ) -> tuple[Float[Array, "rows times"], ...]:
        """Return the blocks of the outputs' `Table`, given the samples of `saved`."""
        indices = self._catalogue.fields
        sizes = [indices[field].size for field in self._fields]
        nominal = self.reference == self.layout.frame_angle

        def at(sample: Array, piece: Array) -> list[Array]:
            *pieces, reference = jax.lax.split(sample, [*sizes, 1])
            unknowns = [jnp.zeros(index.shape) for index in indices]
            for field, values in zip(self._fields, pieces, strict=True):
                unknowns[field] = values.reshape(indices[field].shape)
            turn = reference[0] if nominal else steady.y[self.reference] - reference[0]
            varying = dae.varying_values(piece)
            now = Instant(self.layout, unknowns, turn, dae.fixed, varying, steady.angles)
            blocks = self._catalogue.blocks
            return [take(blocks[i].value(now), np.array(rows)) for i, rows in self._rows.items()]

        return tuple(jax.vmap(at, out_axes=1)(samples, dae.piece(ts)))


_selection = lru_cache(maxsize=256)(Selection)


@lru_cache(maxsize=256)
def choose(layout: Layout, patterns: tuple[str, ...], frame: str | None) -> Selection:
    """Return one `Selection` for all patterns that give the same outputs."""
    return _selection(layout, select(patterns, catalogue_of(layout).places, "output"), frame)
