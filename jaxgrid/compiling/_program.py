"""A function of arrays with fixed shapes, as one JAX operation that is traced at most once.

JAX traces a function again for each transformation, and allows compiler options only where there
is none. A `Program` is opaque to it. Its batched form and its derivatives are programs too, each of
which is traced when first needed, or read from the store. Outside `jit`, each is compiled by
itself with our options, and inside, it is written into the caller's code.
"""

import contextlib
import gc
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial, wraps
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from ..common import is_known
from ._leaves import Leaves, Shape, filled, jvp_of
from ._options import compiler_options, inside_jit
from ._platform import for_platform, platform
from ._pruning import pruned
from ._store import STORE

Result = TypeVar("Result")

_LOOPED = 256  # Up to this many members, the host's loop over a batch saves a compile.
_COMPILERS = ThreadPoolExecutor(3, "jaxgrid-compile")
_NO_MESH = jax.sharding.AbstractMesh((), ())
_thread = threading.local()


def shape_of(x: Any) -> Shape:
    aval = x if isinstance(x, jax.ShapeDtypeStruct) else jax.typeof(x)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Spare Python from searching, again and again, the many objects that tracing makes."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def returned(kind: Any) -> Any:
    """Mark a `NamedTuple` that programs return, so that the store can rebuild it."""
    name = f"{kind.__module__}.{kind.__qualname__}"
    return jax.export.register_namedtuple_serialization(kind, serialized_name=name)


class Setting(NamedTuple):
    """What a trace depends on besides its function and its shapes."""

    platform: str
    double: bool
    products: str | None

    @staticmethod
    def now() -> "Setting":
        config: Any = jax.config
        return Setting(platform(), config.jax_enable_x64, config.jax_default_matmul_precision)

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        with (
            for_platform(self.platform),
            jax.enable_x64(self.double),
            jax.default_matmul_precision(self.products),
            jax.sharding.use_abstract_mesh(_NO_MESH),  # Reverse mode sets it, and caches heed it.
        ):
            yield


class Lean(NamedTuple):
    """What a batch of more than `largest` runs instead. Results that it lacks are shared zeros."""

    largest: float
    program: "Program"


@dataclass(eq=False, repr=False)
class Program:
    """It takes a flat list of arrays, and returns a pytree of them.

    Attributes:
        key: Describes the function to the store, which adds the shapes and the setting.
        brief: Whether it runs so quickly that its machine code is not worth optimising.
        in_turn: Whether a CPU takes the members of a batch one after another.
        directly: Runs on known values in place of the function, by calling other programs.
        results: The shapes of its results, if those are known without tracing.
        rule: Gives its results and their tangents. Without one, JAX differentiates the function.
        transposed: For a program that is linear after its first `constants` arguments, gives the
            cotangents of those from the constants and the cotangents of its results.
    """

    name: str
    key: Any
    function: Callable[..., Any]
    shapes: Sequence[Shape]
    setting: Setting
    brief: bool = False
    in_turn: bool = False
    directly: Callable[..., Any] | None = None
    results: Any = None
    rule: Callable[[Leaves, Leaves], tuple[Leaves, Leaves]] | None = None
    transposed: Callable[[Leaves, Leaves], Leaves] | None = None
    constants: int = 0
    lean: Lean | None = None

    def __post_init__(self) -> None:
        self._derived: dict[Hashable, Program] = {}
        self._compiling: Future[Any] | None = None
        self._begun = False

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Any) -> list[Any]:
        if getattr(_thread, "ahead", False):
            self.prepare()
        return _call.bind(*args, program=self)

    def derived(self, how: tuple[Any, ...], make: Callable[[], dict[str, Any]]) -> "Program":
        """Return the program that `how` names. `make` gives its function, shapes and rules."""
        if how not in self._derived:
            named = {"name": f"{self.name}_{how[0]}", "key": (self.key, self.shapes, how)}
            alike = {"setting": self.setting, "brief": self.brief, "in_turn": self.in_turn}
            self._derived.setdefault(how, Program(**named | alike | make()))
        return self._derived[how]

    def result_shapes(self) -> Any:
        if self.results is None:
            stored = self._stored
            self.results = jax.tree.map(
                shape_of,
                self._traced[1]
                if stored is None
                else stored.out_tree.unflatten([Shape(x.shape, x.dtype) for x in stored.out_avals]),
            )
        return self.results

    @cached_property
    def _traced(self) -> tuple[ClosedJaxpr, Any]:
        called = jax.jit(lambda *args: self.function(*args))  # One call is quick to lower.
        with self.setting.restored(), collector_paused():
            closed, results = jax.make_jaxpr(called, return_shape=True)(*self.shapes)
            return ClosedJaxpr(*pruned(closed)), results

    @property
    def traced(self) -> ClosedJaxpr:
        """Its operations, without those that no result needs."""
        return self._traced[0]

    def _exported(self) -> bytes | None:
        closed, results = self._traced

        def function(*args: Any) -> Any:
            return jax.tree.structure(results).unflatten(jaxpr_as_fun(closed)(*args))

        try:
            with self.setting.restored():
                return bytes(jax.export.export(jax.jit(function))(*self.shapes).serialize())
        except (NotImplementedError, ValueError):  # A user's model calls the host, for example.
            return None

    @cached_property
    def _stored(self) -> jax.export.Exported | None:
        structure = self.key, self.shapes, self.setting, jax.default_backend()
        entry = STORE.kept(structure, self._exported)
        return None if entry is None else jax.export.deserialize(bytearray(entry))

    def lowered(self, context: Any, *args: Any) -> Any:
        stored = self._stored
        if stored is None or tuple(context.module_context.platforms) != stored.platforms:
            function = jaxpr_as_fun(self.traced)
        else:
            function = lambda *args: jax.tree.leaves(stored.call(*args))  # noqa: E731
        with self.setting.restored():
            return mlir.lower_fun(function, multiple_results=True)(context, *args)

    @cached_property
    def _jitted(self) -> Any:
        def call(*args: Any) -> list[Any]:
            return _call.bind(*args, program=self)

        call.__name__ = self.name
        options = compiler_options(self.brief) if self.setting.platform == "cpu" else None
        return jax.jit(call, compiler_options=options)

    def prepare(self) -> None:
        """Trace it now, and compile it in the background."""
        if self._begun or self.directly is not None:
            return
        self._begun = True
        with self.setting.restored(), collector_paused(), jax.core.eval_context():  # pyright: ignore[reportAttributeAccessIssue]
            lowered = self._jitted.lower(*self.shapes)
        self._compiling = _COMPILERS.submit(self.setting.restored()(lowered.compile))

    def run(self, *args: Any) -> list[Any]:
        if self.directly is not None:
            results = self.directly(*args)
            if self.results is None:
                self.results = jax.tree.map(shape_of, results)
            return jax.tree.leaves(results)
        self._begun = True
        if (compiling := self._compiling) is not None:
            wait([compiling])  # JAX's own cache now holds it, or the call raises the error again.
            self._compiling = None
        with self.setting.restored():
            return self._jitted(*args)

    @cached_property
    def _transparent(self) -> Any:
        return jax.jit(jaxpr_as_fun(self.traced))

    def differentiated(self, primals: Leaves, tangents: Leaves) -> tuple[Leaves, Leaves]:
        """Return the results and their tangents."""
        n = self.constants
        if self.transposed is not None and all(t is None for t in tangents[:n]):
            return self(*primals), self(*primals[:n], *filled(tangents[n:], self.shapes[n:]))
        if self.rule is not None:
            return self.rule(primals, tangents)
        with self.setting.restored():
            results, changes = jvp_of(self._transparent, primals, tangents)
        return results, [t if t.dtype != jax.dtypes.float0 else None for t in changes]

    def batched(self, axes: tuple[int | None, ...], size: int) -> "Program":
        """Return the program for a batch. Each axis is 0, or `None` for a shared argument."""
        n = self.constants

        def stacked(shape: Shape, axis: int | None = 0) -> Shape:
            return shape if axis is None else Shape((size, *shape.shape), shape.dtype)

        def rule(primals: Leaves, tangents: Leaves) -> tuple[Leaves, Leaves]:
            mapped = jax.vmap(self.differentiated, (list(axes),) * 2, axis_size=size)
            return mapped(list(primals), list(tangents))

        def transposed(constants: Leaves, cotangents: Leaves) -> Leaves:
            assert self.transposed is not None
            mapped = jax.vmap(self.transposed, (list(axes[:n]), 0), axis_size=size)
            pairs = zip(mapped(list(constants), list(cotangents)), axes[n:], strict=True)
            return [x if x is None or axis == 0 else x.sum(axis=0) for x, axis in pairs]

        def looped(*args: Any) -> list[Array]:
            pairs = [
                (x if a is None else np.asarray(x), a) for x, a in zip(args, axes, strict=True)
            ]
            members = [self.run(*(x if a is None else x[i] for x, a in pairs)) for i in range(size)]
            return [jax.device_put(np.stack(x)) for x in zip(*members, strict=True)]

        def make() -> dict[str, Any]:
            def function(*args: Any) -> Any:
                return jax.vmap(jaxpr_as_fun(self.traced), axes, axis_size=size)(*args)

            loops = self.in_turn and self.setting.platform == "cpu" and 0 < size <= _LOOPED
            return {
                "function": function,
                "shapes": list(map(stacked, self.shapes, axes)),
                "directly": looped if loops else None,
                "results": list(map(stacked, jax.tree.leaves(self.result_shapes()))),
                "rule": rule,
                "transposed": self.transposed and transposed,
                "constants": n,
                "lean": self.lean
                and Lean(self.lean.largest / max(size, 1), self.lean.program.batched(axes, size)),
            }

        return self.derived(("batch", axes, size), make)


def compile_ahead(function: Callable[..., Any], *args: Any) -> None:
    """Begin to compile the programs that `function(*args)` calls, without running it."""
    if is_known(args) and not inside_jit():
        _thread.ahead = True
        try:
            jax.eval_shape(lambda *args: function(*args), *args)
        finally:
            _thread.ahead = False


def compiled_together(function: Callable[..., Result]) -> Callable[..., Result]:
    """Return `function(static, *args)`, with `compile_ahead` whenever the shapes are new."""
    seen = lru_cache(maxsize=256)(lambda *_: [])

    @wraps(function)
    def call(static: Hashable, *args: Any) -> Result:
        leaves, tree = jax.tree.flatten(args)
        if is_known(leaves) and not (calls := seen(static, tree, *map(np.shape, leaves))):
            calls.append(True)
            compile_ahead(partial(function, static), *args)
        return function(static, *args)

    return call


def _avals(*_: Any, program: Program) -> list[Any]:
    shapes = jax.tree.leaves(program.result_shapes())
    return [jax.core.ShapedArray(shape.shape, shape.dtype) for shape in shapes]  # pyright: ignore[reportAttributeAccessIssue]


def _nonzero(leaves: Leaves) -> list[Any]:
    return [None if type(x) is ad.Zero else x for x in leaves]


def _jvp(primals: Leaves, tangents: Leaves, *, program: Program) -> tuple[Leaves, Leaves]:
    results, changes = program.differentiated(primals, _nonzero(tangents))
    zeros = (ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results)
    return results, [zero if t is None else t for t, zero in zip(changes, zeros, strict=True)]


def _transpose(cotangents: Leaves, *args: Any, program: Program) -> Leaves:
    n = program.constants
    assert program.transposed is not None
    found = zip(args[n:], program.transposed(args[:n], _nonzero(cotangents)), strict=True)
    return [None] * n + [x if ad.is_undefined_primal(arg) else None for arg, x in found]


def _batch(args: Leaves, axes: Leaves, *, program: Program) -> tuple[Leaves, Leaves]:
    pairs = list(zip(args, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    shapes = jax.tree.leaves(program.result_shapes())
    if program.lean is not None and size > program.lean.largest:
        program = program.lean.program
    batched = program.batched(tuple(None if axis is None else 0 for axis in axes), size)
    results = batched(*(jnp.moveaxis(x, axis, 0) if axis else x for x, axis in pairs))
    lacking = [jnp.zeros(x.shape, x.dtype) for x in shapes[len(results) :]]
    return [*results, *lacking], [0] * len(results) + [None] * len(lacking)


_call = Primitive("program")
_call.multiple_results = True
_call.def_impl(lambda *args, program: program.run(*args))
_call.def_abstract_eval(_avals)
mlir.register_lowering(_call, lambda context, *args, program: program.lowered(context, *args))
ad.primitive_jvps[_call] = _jvp
ad.primitive_transposes[_call] = _transpose
batching.primitive_batchers[_call] = _batch
