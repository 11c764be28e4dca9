"""The programs of a staged function's first derivative.

A tangent is a linear program, whose constants are the function's arguments and any record of its
run. The reverse program is the transpose of that. Neither is traced until it is used.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
from jaxtyping import Array

from ..common import constant_unless, is_known
from ._leaves import Leaves, are_real, chosen, filled, jvp_of, spread
from ._options import inside_jit
from ._program import Lean, Program
from ._second import SecondOrder


class Derivative(NamedTuple):
    """A function's own derivatives, in place of JAX's. Each takes `static`, `varied`, `constant`.

    Attributes:
        recorded: Gives the function's results and a record.
        forward: From the record and the tangent of `varied`, gives that of the result.
        reverse: From the record and the result's cotangent, gives that of `varied`.
        forward_tangent: From what `forward` takes, a change of `varied` and one of the tangent,
            gives the change of its result. Likewise `reverse_tangent`.
        fuller: Stands in for `recorded` in a single gradient outside `jit`.
        suffices: Takes only that record, on the host. Says whether `quick_reverse` can serve.
        largest_batch: From their shapes, says for how many members the whole record is kept.
        lean: Stands in for `recorded` in a larger batch. Its record lacks the last leaves.
    """

    recorded: Callable[..., Any]
    forward: Callable[..., Any]
    reverse: Callable[..., Any]
    forward_tangent: Callable[..., Any]
    reverse_tangent: Callable[..., Any]
    fuller: Callable[..., Any]
    suffices: Callable[[Any], bool]
    quick_reverse: Callable[..., Any]
    largest_batch: Callable[..., float]
    lean: Callable[..., Any]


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
        if not any(self._moved(tangents)):
            results = self.program(*primals)
            return results, [None] * len(results)
        results, changes = self._with_record(primals, tangents, False)
        count = len(jax.tree.leaves(self.program.result_shapes()))
        return results[:count], changes[:count]

    def _moved(self, tangents: Leaves) -> tuple[bool, ...]:
        return tuple(t is not None for t in tangents[: self.tree.children()[0].num_leaves])

    def _with_record(
        self, primals: Leaves, tangents: Leaves, recording: bool = True
    ) -> tuple[Leaves, Leaves]:
        """Return the results of the first program, and their tangents. A record has none."""
        if not any(moved := self._moved(tangents)):
            results = self._first(False)(*primals)
            return results, [None] * len(results)
        # Outside `jit`, only reverse mode records the operations on tangents.
        backward = any("Jaxpr" in type(t).__name__ for t in tangents)
        at_once = backward and not recording and is_known(primals) and not inside_jit()
        first = self._first(at_once)
        if at_once and not self.selective:
            first.prepare()
            if first.directly is not None and first.results is None:
                first(*primals)  # It shows the shapes of its results.
            self._reverse(first, moved, at_once, (True,) * sum(self._real())).prepare()
        results = first(*primals)
        record = self._record(jax.tree.structure(first.result_shapes()).unflatten(results))
        quick = at_once and (self.own is None or self.own.suffices(record))
        linear = self._linear(first, moved, quick)
        changes = linear(*primals, *jax.tree.leaves(record), *chosen(tangents, moved))
        real = self._real()
        return results, spread(changes, real + [False] * (len(results) - len(real)))

    def _without_table(self, lean: Program, primals: Leaves, tangents: Leaves) -> Any:
        count = len(jax.tree.leaves(lean.result_shapes()))
        return [leaves[:count] for leaves in self._with_record(primals, tangents)]

    def _first(self, at_once: bool) -> Program:
        """Return the program that gives the results, and any record."""
        if (own := self.own) is None:
            return self.program

        def described(function: Callable[..., Any]) -> dict[str, Any]:
            return {
                "function": lambda *leaves: function(self.static, *self.tree.unflatten(leaves)),
                "shapes": self.program.shapes,
                "rule": self._with_record,
            }

        def whole() -> dict[str, Any]:
            largest = own.largest_batch(self.static, *self.tree.unflatten(self.program.shapes))
            lean = self.program.derived(("lean",), partial(described, own.lean))
            lean.rule = partial(self._without_table, lean)
            return described(own.fuller if at_once else own.recorded) | {
                "lean": Lean(largest, lean)
            }

        first = self.program.derived(("recorded", at_once), whole)
        self.program.results = first.result_shapes()[0]
        return first

    def _record(self, found: Any) -> Any:
        if self.own is not None:
            return found[1]
        return None if self.valid is None else self.valid(found[1])

    def _real(self) -> list[bool]:
        """Return which leaves of the first kind of result have tangents."""
        return are_real(self.program.result_shapes()[0])

    def _arguments(self, first: Program, constants: Leaves) -> tuple[Any, ...]:
        n, record = len(self.program.shapes), self._record(first.result_shapes())
        record = jax.tree.structure(record).unflatten(constants[n:])
        return self.static, *self.tree.unflatten(constants[:n]), record

    def _results(self, valid: Any, *leaves: Any) -> list[Array]:
        """Return the results that have tangents."""
        guard = (lambda tree: tree) if valid is None else partial(constant_unless, valid)
        found = self.inline(self.static, *guard(self.tree.unflatten(leaves)))[0]
        return guard(chosen(jax.tree.leaves(found), self._real()))

    def _linear(self, first: Program, moved: tuple[bool, ...], quick: bool) -> Program:
        shapes, quick = self.program.shapes, quick and self.own is not None
        constants = [*shapes, *jax.tree.leaves(self._record(first.result_shapes()))]
        results = chosen(jax.tree.leaves(self.program.result_shapes()), self._real())

        def function(*args: Any) -> list[Array]:
            arguments = self._arguments(first, args[: len(constants)])
            tangents = spread(args[len(constants) :], moved)
            if self.own is None:
                tangents += [None] * (len(shapes) - len(moved))
                results = partial(self._results, arguments[-1])
                return jvp_of(results, args[: len(shapes)], tangents)[1]
            real = are_real(shapes[: len(moved)])
            whole = spread(chosen(filled(tangents, shapes[: len(moved)]), real), real)
            change = self.tree.children()[0].unflatten(whole)
            return jax.tree.leaves(self.own.forward(*arguments, change))

        def transposed(constants: Leaves, cotangents: Leaves) -> Leaves:
            cotangents = cotangents if self.selective else filled(cotangents, results)
            if not any(read := tuple(x is not None for x in cotangents)):
                return [None] * sum(moved)
            return self._reverse(first, moved, quick, read)(*constants, *chosen(cotangents, read))

        described = {
            "name": f"{self.program.name}_forward",
            "function": function,
            "shapes": [*constants, *chosen(shapes, moved)],
            "results": results,
            "transposed": transposed,
            "constants": len(constants),
            "rule": self.own and (lambda *args: self._second(first).of_forward(moved, *args)),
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
                    changed = spread(values, moved) + [None] * (len(shapes) - len(moved))
                    leaves = eqx.combine(changed, list(args[: len(shapes)]))
                    return chosen(self._results(arguments[-1], *leaves), read)

                return list(jax.vjp(results, *chosen(args, moved))[1](cotangents))
            varied = jax.tree.structure(self.program.result_shapes()[0])
            reverse = self.own.quick_reverse if quick else self.own.reverse
            found = reverse(*arguments, varied.unflatten(spread(cotangents, self._real())))
            return chosen(spread(jax.tree.leaves(found), are_real(shapes[: len(moved)])), moved)

        def transposed(constants: Leaves, tangents: Leaves) -> Leaves:
            return chosen(linear(*constants, *filled(tangents, linear.shapes[n:])), read)

        described = {
            "name": f"{self.program.name}_reverse",
            "function": function,
            "shapes": [*linear.shapes[:n], *chosen(linear.results, read)],
            "results": list(linear.shapes[n:]),
            "transposed": transposed,
            "constants": n,
            "rule": self.own and (lambda *args: self._second(first).of_reverse(moved, *args)),
        }
        return linear.derived(("reverse", read), lambda: described)

    def _second(self, first: Program) -> SecondOrder:
        own: Any = self.own
        trees = self.tree.children()[0], jax.tree.structure(self.program.result_shapes()[0])
        real = tuple(are_real(self.program.shapes[: trees[0].num_leaves]))
        read = (True,) * sum(self._real())
        return SecondOrder(
            lambda moved: self._linear(first, moved, False),
            lambda moved: self._reverse(first, moved, False, read),
            (own.forward_tangent, own.reverse_tangent),
            partial(self._arguments, first),
            trees,
            (real, tuple(self._real())),
        )
