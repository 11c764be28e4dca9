"""A function traced for one unit, as a list of operations that can be applied to many at once.

Only the operations that a wanted result needs are applied, and each only once, however many results
or methods of the model contain it.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Literal, jaxpr_as_fun
from jaxtyping import Array

from ...compiling import digest_of

# On single numbers, these act on each entry of a vector as they stand.
_ELEMENTWISE = frozenset(
    """abs add and atan2 convert_element_type cos div eq exp ge gt integer_pow le log lt max min mul
    ne neg not or pow rsqrt select_n sign sin sqrt square stop_gradient sub tanh""".split()  # noqa: SIM905
)


class Value(NamedTuple):
    """An array, with a first axis over the units unless they share it."""

    array: Any
    shared: bool = False

    def over(self, count: int) -> Array:
        return lax.broadcast(self.array, (count,)) if self.shared else self.array

    def identity(self) -> Hashable:
        if isinstance(self.array, np.ndarray) and not self.array.ndim:
            return self.array.dtype, self.array.tobytes()
        return id(self.array)


class _Operation(NamedTuple):
    equation: Any
    operands: tuple[int, ...]
    results: range


def _applied(equation: Any, operands: Sequence[Value], count: int) -> list[Value]:
    arrays, shared = [x.array for x in operands], all(x.shared for x in operands)
    if equation.primitive.name in _ELEMENTWISE and not equation.outvars[0].aval.shape:
        if equation.primitive.name == "select_n" and not shared:
            arrays[1:] = (x.over(count) for x in operands[1:])
        return [Value(equation.primitive.bind(*arrays, **equation.params), shared)]

    def one(*arrays: Any) -> list[Any]:
        params = equation.primitive.get_bind_params(equation.params)
        with equation.ctx.manager:
            results = equation.primitive.bind(*arrays, **params)
        return results if equation.primitive.multiple_results else [results]

    axes = [None if x.shared else 0 for x in operands]
    return [Value(x, shared) for x in (one if shared else jax.vmap(one, tuple(axes)))(*arrays)]


class Formula:
    """The operations of a jaxpr, with its calls written out. Its values are numbered.

    Attributes:
        inputs: What each argument is, in the caller's terms. They have the first numbers.
        outputs: The number of each result.
        effects: Whether it has operations that act outside it, such as printing.
    """

    def __init__(self, closed: ClosedJaxpr, inputs: Sequence[Hashable]) -> None:
        self.closed, self.inputs, self.effects = closed, inputs, bool(closed.effects)
        self._needs = [frozenset({i}) for i in range(len(inputs))]
        self._constants: dict[int, Value] = {}
        self._operations: list[_Operation] = []
        self.outputs = self._add(closed, range(len(inputs)))

    def _constant(self, value: Any, aval: Any) -> int:
        array = value if aval.shape or not np.isscalar(value) else np.asarray(value, aval.dtype)
        self._constants[len(self._needs)] = Value(array, True)
        self._needs.append(frozenset())
        return len(self._needs) - 1

    def _add(self, closed: Any, arguments: Iterable[int]) -> list[int]:
        jaxpr = closed.jaxpr
        numbers = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable, value in zip(jaxpr.constvars, closed.consts, strict=True):
            numbers[variable] = self._constant(value, variable.aval)

        def read(atom: Any) -> int:
            return (
                self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else numbers[atom]
            )

        for equation in jaxpr.eqns:
            name, operands = equation.primitive.name, tuple(map(read, equation.invars))
            types = {v.aval.dtype for v in (*equation.invars, *equation.outvars)}
            if name == "jit":
                results = self._add(equation.params["jaxpr"], operands)
            elif name == "convert_element_type" and len(types) == 1:
                results = operands
            else:
                results = range(len(self._needs), len(self._needs) + len(equation.outvars))
                needs = frozenset().union(*(self._needs[i] for i in operands))
                self._needs += [needs] * len(results)
                self._operations.append(_Operation(equation, operands, results))
            numbers.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def needs(self, number: int) -> list[Any]:
        """Return the inputs that a value can depend on."""
        return [self.inputs[i] for i in sorted(self._needs[number])]

    def evaluate(
        self,
        wanted: Sequence[int],
        read: Callable[[Any], Array],
        count: int,
        done: dict[Hashable, Any],
        with_effects: bool = False,
    ) -> list[Array]:
        """Return some values for `count` units.

        Args:
            read: Gives an input, as the same object each time.
            done: The operations applied so far. Those applied now join them.
        """
        needed, steps = set(wanted), []
        for step in reversed(self._operations):
            if not needed.isdisjoint(step.results) or (with_effects and step.equation.effects):
                needed.update(step.operands)
                steps.append(step)
        given = sorted(i for i in needed if i < len(self.inputs))
        values = self._constants | {i: Value(read(self.inputs[i])) for i in given}
        for equation, numbers, results in reversed(steps):
            operands = [values[i] for i in numbers]
            key = equation.primitive, *equation.params.items(), *(x.identity() for x in operands)
            key += (id(equation),) * bool(equation.effects)
            if key not in done:  # It holds the operands too, so that their identities stay theirs.
                done[key] = _applied(equation, operands, count), operands
            values.update(zip(results, done[key][0], strict=True))
        return [values[i].over(count) for i in wanted]

    def digest(self) -> str:
        """Return a digest of its operations, and of any derivative rules of their own."""
        programs, shapes = [self.closed], self.closed.in_avals
        if "custom_jvp" in str(self.closed):
            function = jaxpr_as_fun(self.closed)
            programs.append(
                jax.make_jaxpr(
                    lambda *x: eqx.filter_jvp(function, x, eqx.filter(x, eqx.is_inexact_array))
                )(*shapes)
            )
        return digest_of(programs).hex()
