"""Functions of pytrees that run as programs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax import lax

from ..common import constant_unless
from ._derivatives import Derivative, Rule
from ._leaves import Leaves, Shape
from ._platform import for_platform, platform
from ._program import Program, Setting
from ._store import STORE


def _in_precision(x: Any) -> np.ndarray:
    """Return a number or a NumPy array with the type that JAX now computes in.

    A number would have a weak type, and so a compiled program of its own. And JAX remembers the
    type that it gave an array, even once the precision has changed.
    """
    return np.asarray(x, jax.dtypes.canonicalize_dtype(np.asarray(x).dtype))


def _needs_plain_jit(leaves: Leaves) -> bool:
    """Return whether JAX has to see inside: to place arrays on a mesh, or to debug."""
    config: Any = jax.config
    debugging = config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs
    meshes = jax.sharding.get_abstract_mesh(), *(x.sharding.mesh for x in leaves)
    return debugging or not all(mesh.empty for mesh in meshes)


@dataclass(eq=False)
class Staged:
    """`function(static, varied, constant)`, which returns a pair `(varied, constant)` in turn.

    Derivatives pass from the first kind of argument to the first kind of result alone. `static` is
    hashable. Results are arrays in tuples, lists, dicts and `NamedTuple`s marked as `returned`.

    Attributes:
        brief: As for a `Program`, and so are `in_turn` and `directly`.
        selective: Whether reverse mode leaves out the results that nothing reads. Otherwise its
            program is known early, and compiles while the forward one does.
        valid: Picks a flag from the second kind of result. Where that is false, derivatives are
            zero even if they would be NaN, which keeps a failure out of what scenarios share.
        inline: The function under plain `jax.jit`, for use inside another one.
    """

    function: Callable[[Any, Any, Any], tuple[Any, Any]]
    brief: bool = False
    in_turn: bool = False
    selective: bool = False
    directly: Callable[[Any, Any, Any], tuple[Any, Any]] | None = None
    valid: Callable[[Any], Any] | None = None
    derivative: Derivative | None = None

    def __post_init__(self) -> None:
        self.inline = jax.jit(self.function, static_argnums=0)
        self._program = lru_cache(maxsize=256)(self._make)

    def __call__(self, static: Hashable, varied: Any, constant: Any = None) -> tuple[Any, Any]:
        leaves, tree = jax.tree.flatten((varied, constant))
        leaves = [x if isinstance(x, jax.Array) else _in_precision(x) for x in leaves]
        avals = [jax.typeof(x) for x in leaves]
        if _needs_plain_jit(avals):
            return self._plainly(static, varied, lax.stop_gradient(constant))
        shapes = tuple((aval.shape, aval.dtype) for aval in avals)
        program = self._program(static, tree, shapes, Setting.now(), STORE.folder)
        results = program(*leaves)
        return jax.tree.structure(program.result_shapes()).unflatten(results)

    def _plainly(self, static: Hashable, varied: Any, constant: Any) -> tuple[Any, Any]:
        with for_platform(platform()):
            if self.valid is None:
                return self.inline(static, varied, constant)
            found = self.inline(static, lax.stop_gradient(varied), constant)[1]
            guard = partial(constant_unless, self.valid(found))
            return guard(self.inline(static, guard(varied), constant)[0]), found

    def _make(self, static: Any, tree: Any, shapes: Any, setting: Setting, _: Any) -> Program:
        def flat(function: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *leaves: function(static, *tree.unflatten(leaves))

        shapes, name = [Shape(*shape) for shape in shapes], self.function.__name__.strip("_")
        key = self.function.__module__, name, static, tree.unflatten(shapes)
        options = self.brief, self.in_turn, self.directly and flat(self.directly)
        program = Program(name, key, flat(self.function), shapes, setting, *options)
        program.rule = Rule(
            program, static, tree, self.inline, self.derivative, self.selective, self.valid
        )
        return program


def staged(**options: Any) -> Callable[[Callable[[Any, Any, Any], Any]], Staged]:
    """Return a decorator that makes a function `Staged`."""
    return partial(Staged, **options)
