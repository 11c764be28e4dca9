"""The programs of a second derivative, for a function that has derivatives of its own.

With `y(p)` the function, they are the tangents of its forward and of its reverse program. Each is
linear in the change of `p` and in that of its seed. Because a Hessian is symmetric, the transposes
need no further program.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

from ._leaves import Leaves, chosen, filled, spread
from ._program import Program

Mask = tuple[bool, ...]


def _refuse(*_: Any) -> Any:
    raise NotImplementedError("jaxgrid gives first and second derivatives of a simulation only.")


@dataclass
class SecondOrder:
    """Each pair has an entry for the forward direction, and then one for the reverse.

    Attributes:
        forward: Gives the tangent program for the arguments that move. Likewise `reverse`.
        tangents: The functions that give the changes of their results.
        arguments: Turns a program's constants into the first arguments of those.
        trees: Those of the seeds, and `real` says which of their leaves have tangents.
    """

    forward: Callable[[Mask], Program]
    reverse: Callable[[Mask], Program]
    tangents: tuple[Callable[..., Any], Callable[..., Any]]
    arguments: Callable[[Leaves], tuple[Any, ...]]
    trees: tuple[Any, Any]
    real: tuple[Mask, Mask]

    def of_forward(self, moved: Mask, primals: Leaves, tangents: Leaves) -> tuple[Leaves, Leaves]:
        """The derivative rule of a forward program."""
        first = self.forward(moved)
        n = first.constants
        seed, d_seed = (chosen(spread(x[n:], moved), self.real[0]) for x in (primals, tangents))
        change = chosen(tangents, self.real[0])
        return first(*primals), self._call(0, primals[:n], seed, change, d_seed)

    def of_reverse(self, moved: Mask, primals: Leaves, tangents: Leaves) -> tuple[Leaves, Leaves]:
        """The derivative rule of a reverse program."""
        first = self.reverse(moved)
        n, change = first.constants, chosen(tangents, self.real[0])
        changes = self._call(1, primals[:n], primals[n:], change, tangents[n:])
        return first(*primals), chosen(spread(changes, self.real[0]), moved)

    def _call(self, way: int, *groups: Leaves) -> Leaves:
        program = self._program(way)
        return program(*filled([x for group in groups for x in group], program.shapes))

    def _program(self, way: int) -> Program:
        """Return the program of the constants, a seed, a change of `p` and one of the seed."""
        firsts = self.forward(self.real[0]), self.reverse(self.real[0])
        first, n = firsts[way], firsts[way].constants
        seeds, changes = first.shapes[n:], firsts[0].shapes[n:]
        fixed = n + len(seeds)

        def tree(way: int, leaves: Leaves) -> Any:
            return self.trees[way].unflatten(spread(leaves, self.real[way]))

        def function(*args: Any) -> Leaves:
            seed, change, d_seed = args[n:fixed], args[fixed : -len(seeds)], args[-len(seeds) :]
            given = tree(way, seed), tree(0, change), tree(way, d_seed)
            return jax.tree.leaves(self.tangents[way](*self.arguments(args[:n]), *given))

        def transposed(constants: Leaves, cotangents: Leaves) -> Leaves:
            cotangents, seed = filled(cotangents, first.results), constants[n:]
            g, direction = (seed, cotangents) if way else (cotangents, seed)
            bent = self._call(1, constants[:n], g, direction, [None] * len(g))
            return [*bent, *firsts[1 - way](*constants[:n], *cotangents)]

        described = {
            "function": function,
            "shapes": [*first.shapes, *changes, *seeds],
            "results": first.results,
            "transposed": transposed,
            "constants": fixed,
            "rule": _refuse,
        }
        return first.derived(("tangent",), lambda: described)
