"""The programs of a staged function's first derivative.

A tangent is a linear program, whose constants are the function's arguments and any record of its
run. The reverse program is the transpose of that. Neither is traced until it is used.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..common import constant_unless, is_known
from ._options import inside_jit
from ._program import Leaves, Program, filled, jvp_of


class Shortcut(NamedTuple):
    """A quicker reverse sweep for a single run outside `jit`, where the host can read the record.

    Attributes:
        recorded: As in `Derivative`, with a fuller record.
        suffices: Whether a record is full enough for `reverse`.
    """

    recorded: Callable[..., Any]
    suffices: Callable[[Any], bool]
    reverse: Callable[..., Any]


class Derivative(NamedTuple):
    """A function's own first derivative, in place of JAX's. Each part takes `static` first.

    Attributes:
        recorded: From `varied` and `constant`, gives the function's results and a record.
        forward: From those two, the record and the tangent of `varied`, gives that of the result.
        reverse: From the same with the result's cotangent, gives that of `varied`.
    """

    recorded: Callable[..., Any]
    forward: Callable[..., Any]
    reverse: Callable[..., Any]
    shortcut: Shortcut


def _are_real(shapes: Any) -> list[bool]:
    return [jnp.issubdtype(shape.dtype, jnp.floating) for shape in jax.tree.leaves(shapes)]


def _spread(values: Iterable[Any], mask: Iterable[bool]) -> list[Any]:
    """Return the values where `mask` is true, and `None` elsewhere."""
    rest = iter(values)
    return [next(rest) if chosen else None for chosen in mask]


def _chosen(values: Iterable[Any], mask: Iterable[bool]) -> list[Any]:
    return [x for x, chosen in zip(values, mask, strict=False) if chosen]


@dataclass
class Rule:
    """Gives a program's results and their tangents.

    Attributes:
        tree: That of the arguments, `(varied, constant)`.
        inline: The function of `static` and those two, for JAX to differentiate if it has no `own`.
        selective: As in `Staged`, and so is `valid`.
    """

    program: Program
    static: Any
    tree: Any
    inline: Callable[..., Any]
    own: Derivative | None
    selective: bool
    valid: Callable[[Any], Any] | None

    def __call__(self, primals: Leaves, tangents: Leaves) -> tuple[Leaves, Leaves]:
        moved = tuple(t is not None for t in tangents[: self.tree.children()[0].num_leaves])
        if not any(moved):
            results = self.program(*primals)
            return results, [None] * len(results)
        # Outside `jit`, only reverse mode records the operations on tangents.
        backward = any("Jaxpr" in type(t).__name__ for t in tangents)
        at_once = backward and is_known(primals) and not inside_jit()
        first = self._first(at_once)
        if at_once and not self.selective:
            first.prepare()
            if first.directly is not None and first.results is None:
                first(*primals)  # It shows the shapes of its results.
            self._reverse(first, moved, at_once, (True,) * sum(self._real())).prepare()
        results = first(*primals)
        found = jax.tree.structure(first.result_shapes()).unflatten(results)
        record = self._record(found)
        quick = at_once and (self.own is None or self.own.shortcut.suffices(record))
        linear = self._linear(first, moved, quick)
        changes = linear(*primals, *jax.tree.leaves(record), *_chosen(tangents, moved))
        results, real = jax.tree.leaves(found if self.own is None else found[0]), self._real()
        return results, _spread(changes, real + [False] * (len(results) - len(real)))

    def _first(self, at_once: bool) -> Program:
        """Return the program that gives the results, and any record."""
        if self.own is None:
            return self.program
        recorded = (self.own.shortcut if at_once else self.own).recorded
        described = {
            "function": lambda *leaves: recorded(self.static, *self.tree.unflatten(leaves)),
            "shapes": self.program.shapes,
        }
        first = self.program.derived(("recorded", at_once), lambda: described)
        self.program.results = first.result_shapes()[0]
        return first

    def _record(self, found: Any) -> Any:
        if self.own is not None:
            return found[1]
        return None if self.valid is None else self.valid(found[1])

    def _real(self) -> list[bool]:
        """Return which leaves of the first kind of result have tangents."""
        return _are_real(self.program.result_shapes()[0])

    def _arguments(self, first: Program, constants: Leaves) -> tuple[Any, ...]:
        n, record = len(self.program.shapes), self._record(first.result_shapes())
        record = jax.tree.structure(record).unflatten(constants[n:])
        return self.static, *self.tree.unflatten(constants[:n]), record

    def _results(self, valid: Any, *leaves: Any) -> list[Array]:
        """Return the results that have tangents."""
        guard = (lambda tree: tree) if valid is None else partial(constant_unless, valid)
        found = self.inline(self.static, *guard(self.tree.unflatten(leaves)))[0]
        return guard(_chosen(jax.tree.leaves(found), self._real()))

    def _linear(self, first: Program, moved: tuple[bool, ...], quick: bool) -> Program:
        shapes, quick = self.program.shapes, quick and self.own is not None
        constants = [*shapes, *jax.tree.leaves(self._record(first.result_shapes()))]
        results = _chosen(jax.tree.leaves(self.program.result_shapes()), self._real())

        def function(*args: Any) -> list[Array]:
            arguments = self._arguments(first, args[: len(constants)])
            tangents = _spread(args[len(constants) :], moved)
            if self.own is None:
                tangents += [None] * (len(shapes) - len(moved))
                results = partial(self._results, arguments[-1])
                return jvp_of(results, args[: len(shapes)], tangents)[1]
            real = _are_real(shapes[: len(moved)])
            whole = _spread(_chosen(filled(tangents, shapes[: len(moved)]), real), real)
            change = self.tree.children()[0].unflatten(whole)
            return jax.tree.leaves(self.own.forward(*arguments, change))

        def transposed(constants: Leaves, cotangents: Leaves) -> Leaves:
            cotangents = cotangents if self.selective else filled(cotangents, results)
            if not any(read := tuple(x is not None for x in cotangents)):
                return [None] * sum(moved)
            return self._reverse(first, moved, quick, read)(*constants, *_chosen(cotangents, read))

        described = {
            "name": f"{self.program.name}_forward",
            "function": function,
            "shapes": [*constants, *_chosen(shapes, moved)],
            "results": results,
            "transposed": transposed,
            "constants": len(constants),
        }
        return first.derived(("forward", moved, quick), lambda: described)

    def _reverse(
        self, first: Program, moved: tuple[bool, ...], quick: bool, read: tuple[bool, ...]
    ) -> Program:
        linear, shapes = self._linear(first, moved, quick), self.program.shapes
        n = linear.constants

        def function(*args: Any) -> list[Array]:
            arguments, cotangents = self._arguments(first, args[:n]), list(args[n:])
            if self.own is None:

                def results(*values: Any) -> list[Array]:
                    changed = _spread(values, moved) + [None] * (len(shapes) - len(moved))
                    leaves = eqx.combine(changed, list(args[: len(shapes)]))
                    return _chosen(self._results(arguments[-1], *leaves), read)

                return list(jax.vjp(results, *_chosen(args, moved))[1](cotangents))
            varied = jax.tree.structure(self.program.result_shapes()[0])
            reverse = (self.own.shortcut if quick else self.own).reverse
            found = reverse(*arguments, varied.unflatten(_spread(cotangents, self._real())))
            return _chosen(_spread(jax.tree.leaves(found), _are_real(shapes[: len(moved)])), moved)

        def transposed(constants: Leaves, tangents: Leaves) -> Leaves:
            return _chosen(linear(*constants, *filled(tangents, linear.shapes[n:])), read)

        described = {
            "name": f"{self.program.name}_reverse",
            "function": function,
            "shapes": [*linear.shapes[:n], *_chosen(linear.results, read)],
            "results": list(linear.shapes[n:]),
            "transposed": transposed,
            "constants": n,
        }
        return linear.derived(("reverse", read), lambda: described)
