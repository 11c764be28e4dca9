"""A built grid: a pytree of values, read and changed by name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...common import as_floats, is_known, is_pattern, matches, raise_unless, select
from ...results import State
from ..flow import Control
from ._diagnosis import Diagnosis
from ._equations import grid_equations
from ._faultable import faultable
from ._layout import Layout
from ._modules import module_at, module_paths, numbers_of
from ._plain import Equations, plain_equations
from ._relays import BuiltRelay
from ._start import Given, SteadyState, flow_values, steady_state
from ._states import has_line_faults

_ALIKE = 0.4  # rad across a branch, within which one guess serves in place of another.


@dataclass(frozen=True, eq=False)
class Setup:
    """All of a system that is no parameter.

    Two systems with equal setups share a trace or a stack, which then has the first one's. The
    voltages that the power flow starts from need only be alike for that, since its solution does
    not depend on them.
    """

    layout: Layout
    given: Given
    relays: tuple[BuiltRelay, ...] = ()

    def __hash__(self) -> int:
        return hash(self.layout)

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Setup) or self.layout is not other.layout:
            return self is other
        ours, theirs = self.given, other.given
        apart = ours.control.guess[1] - theirs.control.guess[1]
        near, far = np.array([x[1:] for x in self.layout.topology.branches], int).reshape(-1, 2).T
        return bool(
            self.relays == other.relays
            and ours.may_widen == theirs.may_widen
            and np.array_equal(ours.others, theirs.others)
            and np.all(np.abs(apart[near] - apart[far]) < _ALIKE)
        )


class System(eqx.Module):
    """The parameters of a grid, made by `Case.build`. Changing them never recompiles anything.

    As a pytree it holds the parameters and nothing else, so an optimiser can update it whole. A
    gradient with respect to a system is a `System` too; read its entries with `get`.

    A path is the name of a parameter. It has the form `unit.part.name`, as in `gen_1_1.governor.R`,
    or `unit.name` for `H`, `D`, `rating`, the power-flow inputs and the set-points. In a pattern,
    `*` stands for any characters but a dot, and a `*` at the very end matches the whole rest of the
    path.

    Systems that differ only in their values can be stacked with `jax.tree.map`. `get` and `set`
    then act on all the systems of the stack at once, and `jax.vmap` runs them.
    """

    _parameters: Float[Array, " parameters"]
    _setup: Setup = eqx.field(static=True)

    @property
    def _layout(self) -> Layout:
        return self._setup.layout

    def _values(self) -> Any:
        """Return all its values, with the set-points still to be found."""
        return self._layout.values.joined(self._parameters, self._setup.given.others)

    def _flow_inputs(self) -> tuple[Any, Control]:
        return flow_values(self._layout, self._values()), self._setup.given.control

    def _steady_state(self) -> tuple[SteadyState, Diagnosis]:
        return steady_state(self._layout, self._parameters, self._setup.given)

    def _faultable(self) -> "System":
        """Return the same system, with branches that can be faulted part-way along."""
        layout, parameters, others = faultable(self._layout)
        if layout is self._layout:
            return self
        given = self._setup.given._replace(others=np.append(self._setup.given.others, 0)[others])
        setup = Setup(layout, given, self._setup.relays)
        return System(jnp.asarray(_readable(self._parameters)[parameters]), setup)

    def _check_single(self, task: str) -> None:
        if stack := self._parameters.shape[:-1]:
            raise ValueError(
                f"{task} takes one system, but this is a stack of shape {stack}. "
                "Map it over the stack with `jax.vmap`."
            )

    def _paths(self, pattern: str) -> list[str]:
        """Return the paths. A pattern such as `gen_1_1.*` leaves out set-points."""
        slots = self._layout.values.slots
        paths = select(pattern, slots, "parameter")
        if not is_pattern(pattern.rpartition(".")[2]):
            return list(paths)
        return [path for path in paths if slots[path].kind != "set_point"] or list(paths)

    def get(self, *patterns: str) -> dict[str, Any]:
        """Return parameters by path: all by default. To get a set-point, give its own name.

        The path of a part, or of an Equinox module inside one, gives that whole module.
        """
        found, slots, modules = {}, self._layout.values.slots, module_paths(self._layout)
        for pattern in patterns or ("*",):
            if not matches(pattern, slots) and (paths := matches(pattern, modules)):
                given = self._parameters, self._setup.given.others
                found |= {path: module_at(self._layout, path, *given) for path in paths}
            else:
                found |= dict.fromkeys(self._paths(pattern))
        return found | self._numbers([path for path in found if path in slots])

    def _numbers(self, paths: list[str]) -> dict[str, Array]:
        slots = self._layout.values.slots
        parameters, started = self._parameters, {}
        if set_points := [path for path in paths if slots[path].kind == "set_point"]:
            settle = start
            for _ in range(parameters.ndim - 1):
                settle = jax.vmap(settle)
            values = _readable(settle(self).values)
            started = {path: values[..., slots[path].place] for path in set_points}
        parameters, place = _readable(parameters), self._layout.values.among_parameters
        return {
            path: jnp.asarray(started[path] if path in started else parameters[..., place(path)])
            for path in paths
        }

    def set(self, params: Mapping[str, Any]) -> "System":
        """Return a copy with new values. A pattern sets all its matches, and later keys win.

        A value may be a module like the one that `get` gives for its path. A stack of systems takes
        one value for all its members, or one for each.
        """
        stack = self._parameters.shape[:-1]
        slots, source, numbers, count = self._layout.values.slots, {}, [], 0
        for pattern, value in numbers_of(self._layout, params):
            if isinstance(value, str | Mapping) or value is None or jnp.iscomplexobj(value):
                raise ValueError(f"The value for {pattern!r} is {value!r}, not a real number.")
            number = as_floats(value)
            shape: tuple[int, ...] = ()
            for path in self._paths(pattern):
                index = self._layout.values.among_parameters(path)
                if slots[path].kind == "set_point":
                    unit = path.partition(".")[0]
                    keys = (
                        "p",
                        "q",
                        "v_set",
                        *self._layout.units[self._layout.position[unit]].inputs[:2],
                    )
                    inputs = [k for k in dict.fromkeys(keys) if f"{unit}.{k}" in slots]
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
                shape = np.shape(index)
                source.update(zip(np.ravel(index), count + np.arange(index.size), strict=True))
            numbers.append(
                number if number.shape == stack + shape else jnp.broadcast_to(number, stack + shape)
            )
            count += math.prod(shape)
        if not numbers:
            return self
        places, rows = np.array(list(source.items())).T
        return System(_written(self._parameters, numbers, rows, places), self._setup)

    def index(self, pattern: str) -> Int[Array, "..."]:
        """Return the integer that stands for a generator, a branch, a bus or a load in an event.

        A pattern gives an array, in the case's order. It matches loads only if it starts with
        `load`.
        """
        indices = {k: i for kind in self._layout.targets.values() for k, i in kind.items()}
        indices |= self._layout.loads if pattern.startswith("load") else {}
        what = (
            "load in service"
            if pattern.startswith("load")
            else "generator, branch or bus in service"
        )
        found = [indices[k] for k in select(pattern, indices, what)]
        return jnp.asarray(found if is_pattern(pattern) else found[0])

    def equations(self, state: State | None = None) -> Equations:
        """Return `mass * dy/dt = f(t, y)`, differentiable in the parameters.

        Args:
            state: A run's `sol.final`, to get the equations as they are after that run's events.
        """
        faulted = isinstance(state, State) and has_line_faults(state)
        system = self._faultable() if faulted else self
        return plain_equations(system._layout, start(system), state)

    @property
    def unknowns(self) -> tuple[str, ...]:
        """The paths of the units' states and of the bus voltages."""
        return tuple(name for name in self._layout.unknown_names if not name.startswith("frame."))

    @property
    def differential(self) -> tuple[str, ...]:
        """Those of `unknowns` that have a derivative. The others are algebraic."""
        self._check_single("`differential`")
        layout = self._layout
        mass = grid_equations(layout, *layout.values.halves(self._values())).mass
        moving = {name for name, m in zip(layout.unknown_names, np.asarray(mass), strict=True) if m}
        return tuple(name for name in self.unknowns if name in moving)

    def __repr__(self) -> str:
        layout = self._layout
        return (
            f"System({layout.n_buses} buses, {layout.n_generators} generators, "
            f"{len(self.unknowns)} unknowns)"
        )


@jax.jit
def _written(parameters: Array, numbers: list[Array], rows: Array, places: Array) -> Array:
    """Return the parameters with some `rows` of the numbers in `places`."""
    new = jnp.concatenate([x.reshape(*parameters.shape[:-1], -1) for x in numbers], -1)
    return parameters.at[..., places].set(new[..., rows], unique_indices=True)


def _readable(x: Any) -> Any:
    """Return a known array as NumPy's, which is indexed without compiling."""
    return np.asarray(x) if is_known(x) else x


def start(system: System) -> SteadyState:
    """Return a system's steady state, or raise the reason why it has none."""
    system._check_single("This function")
    layout = system._layout
    steady, diagnosis = system._steady_state()
    return raise_unless(diagnosis.ok, diagnosis, lambda d: d.explain(layout), steady)
