"""A built grid: a pytree of values, read and changed by name."""

from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from .._errors import is_known, raise_unless
from .._names import is_pattern, select
from ._equations import grid_equations
from ._layout import Layout
from ._start import SteadyState, steady_state


class System(eqx.Module):
    """The values of a grid, made by `Case.build`. Changing them never recompiles anything.

    Paths are `unit.part.name`, as in `gen_1_1.governor.R`, or `unit.name` for `H`, `D`, `rating`,
    the power-flow inputs and the set-points. In a pattern, `*` stands for any characters but a
    dot, and at the very end for all the rest.

    Systems that differ only in their values can be stacked with `jax.tree.map`. `get` and `set`
    then take all members at once, and `jax.vmap` runs them.
    """

    _values: Float[Array, " values"]
    _layout: Layout = eqx.field(static=True)

    def _check_single(self, task: str) -> None:
        if self._values.ndim > 1:
            raise ValueError(
                f"{task} takes one system, but this is a stack of shape {self._values.shape[:-1]}. "
                "Map it over the stack with `jax.vmap`."
            )

    def _paths(self, pattern: str) -> list[str]:
        """Return the paths that fit. A wildcard in the last name passes set-points by."""
        slots = self._layout.parameters
        paths = select(pattern, slots, "parameter")
        if not is_pattern(pattern.rpartition(".")[2]):
            return list(paths)
        return [path for path in paths if slots[path].kind != "set_point"] or list(paths)

    def get(self, *patterns: str) -> dict[str, Array]:
        """Return parameters by path: all if no pattern is given, and set-points only by name."""
        slots = self._layout.parameters
        paths = [path for pattern in patterns or ("*",) for path in self._paths(pattern)]
        needs_start = any(slots[path].kind == "set_point" for path in paths)
        values = self._values
        if needs_start:  # Set-points are live, and a start leaves limits widened among the fixed.
            size, started = self._layout.fixed.size, start
            for _ in range(values.ndim - 1):
                started = jax.vmap(started)
            values = jnp.concatenate([values[..., :size], started(self).values[..., size:]], -1)
        if is_known(values):
            values = np.asarray(values)
        return {path: jnp.asarray(values[..., slots[path].place]) for path in paths}

    def set(self, params: Mapping[str, ArrayLike]) -> "System":
        """Return a copy with new values. A pattern sets all that it fits, and later keys win.

        A stack of systems takes one value for all its members, or one for each.
        """
        stack = self._values.shape[:-1]
        slots, source, numbers, count = self._layout.parameters, {}, [], 0
        for pattern, value in params.items():
            if isinstance(value, str) or value is None or jnp.iscomplexobj(value):
                raise ValueError(f"The value for {pattern!r} is {value!r}, not a real number.")
            number = jnp.asarray(value, float)
            for path in self._paths(pattern):
                index = slots[path].place
                if slots[path].kind == "set_point":
                    unit = path.partition(".")[0]
                    inputs = [k for k in ("p", "q", "v_set") if f"{unit}.{k}" in slots]
                    raise ValueError(
                        f"{path!r} is a set-point, which each run finds from the power flow. Set "
                        f"{' or '.join(repr(f'{unit}.{k}') for k in inputs)} instead, or move it "
                        f"during a run with jg.Step({path!r}, by=..., at=...)."
                    )
                if number.shape not in (np.shape(index), stack + np.shape(index)):
                    raise ValueError(
                        f"{path!r} has shape {stack + np.shape(index)}, but was given "
                        f"{number.shape}. Use `jax.vmap` for a batch of values."
                    )
                number = jnp.broadcast_to(number, stack + np.shape(index))
                source.update(zip(np.ravel(index), count + np.arange(index.size), strict=True))
            numbers.append(number.reshape(*stack, -1))
            count += numbers[-1].shape[-1]
        if not numbers:
            return self
        new = jnp.concatenate(numbers, -1)[..., np.array(list(source.values()))]
        values = jnp.asarray(self._values).at[..., np.array(list(source))]
        return System(values.set(new, unique_indices=True), self._layout)

    def index(self, pattern: str) -> Int[Array, "..."]:
        """Return the integer that stands for a generator, a branch or a bus in an event.

        A pattern gives an array, in the case's order.
        """
        indices = {k: i for kind in self._layout.targets.values() for k, i in kind.items()}
        found = [
            indices[k] for k in select(pattern, indices, "generator, branch or bus in service")
        ]
        return jnp.asarray(found if is_pattern(pattern) else found[0])

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The paths of the units' states and of the bus voltages."""
        return tuple(name for name in self._layout.unknown_names if not name.startswith("frame."))

    @property
    def differential(self) -> tuple[str, ...]:
        """Those of `unknowns` that have a derivative. The others are algebraic."""
        self._check_single("`differential`")
        layout = self._layout
        mass = grid_equations(layout, *jnp.split(self._values, [layout.fixed.size])).mass
        moving = {name for name, m in zip(layout.unknown_names, np.asarray(mass), strict=True) if m}
        return tuple(name for name in self.unknowns if name in moving)

    def __repr__(self) -> str:
        layout = self._layout
        return (
            f"System({layout.n_buses} buses, {layout.n_generators} generators, "
            f"{len(self.unknowns)} unknowns)"
        )


def start(system: System) -> SteadyState:
    """Return a system's steady state, or raise the reason why it has none."""
    system._check_single("This function")
    layout = system._layout
    steady, diagnosis = steady_state(layout, system._values)
    return raise_unless(diagnosis.ok, diagnosis, lambda d: d.explain(layout), steady)
