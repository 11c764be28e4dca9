"""Compiling a whole loop into one CPU kernel.

XLA runs a program as many small kernels, and for a grid it spends more time starting them than in
them. It compiles a call that carries the attribute `xla_cpu_small_call` as a single kernel instead,
provided that nothing inside needs a library. Operations that would are replaced by plain loops.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, Jaxpr

from ..compiling import on_cpu, pruned
from ._plain import AS_LOOPS, NeedsLibrary

Result = TypeVar("Result")

# Any other operation, such as a sort in a user's model, leaves the function as ordinary kernels.
_PLAIN = frozenset(
    """abs acos acosh add add_any and argmax argmin asin asinh atan atan2 atanh broadcast_in_dim
    cbrt ceil clamp closed_call cond convert_element_type copy cosh custom_jvp_call custom_vjp_call
    custom_vmap_call div dynamic_slice dynamic_update_slice eq eq_to erf erfc eval_jaxpr exp exp2
    expm1 floor ge gt integer_pow iota is_finite jit le le_to log log1p log2 logistic lt lt_to max
    min mul ne neg nextafter nonbatchable not one_minus_square or pad pow reduce_and reduce_or rem
    rev round rsqrt scan select_if_vmap select_n sign sinh slice split sqrt square squeeze stack
    stop_gradient sub tan tanh tile transpose unstack unvmap_all unvmap_any unvmap_max while
    xla_metadata_value xor""".split()  # noqa: SIM905
)
# A loop into which XLA has fused one of these computes an index for each entry, and is slow.
_APART = frozenset({"concatenate", "gather", "optimization_barrier", "reshape"})


def _without_libraries(item: Any, done: dict[int, Any]) -> Any:
    """Return a jaxpr, or any parameter of one of its equations, with plain operations only."""
    if type(item) is tuple:
        return tuple(_without_libraries(x, done) for x in item)
    if not isinstance(item, Jaxpr | ClosedJaxpr):
        return item
    if id(item) not in done:
        if isinstance(item, Jaxpr):
            done[id(item)] = item.replace(eqns=[_plain(e, done) for e in item.eqns])
        else:
            done[id(item)] = item.replace(jaxpr=_without_libraries(item.jaxpr, done))
    return done[id(item)]


def _as_call(function: Callable[..., Any], **attributes: bool) -> Callable[..., Any]:
    """Return `function` as a call that XLA does not inline, and so fuses nothing into.

    XLA shares a call with one large result among threads, which a kernel cannot do. Each call
    therefore gives a spare result. The barriers keep JAX from dropping any or passing one by.
    """

    def call(*args: Any) -> Any:
        both = jax.jit(lambda *args: lax.optimization_barrier((function(*args), False)))(*args)
        return lax.optimization_barrier(set_xla_metadata(both, inlineable=False, **attributes))[0]

    return call


@lru_cache(maxsize=4096)
def _replacement(
    primitive: Any, shapes: tuple[Any, ...], params: tuple[Any, ...], precision: Any
) -> Any:
    """Return an equation that calls the plain form of an operation, or `None` to keep it.

    The `precision` in force is only a key of the cache.
    """
    if primitive.name in _APART:
        loops = partial(primitive.bind, **dict(params))
    else:
        loops = AS_LOOPS[primitive.name](*shapes, **dict(params))
    return loops and jax.make_jaxpr(jax.jit(_as_call(loops)))(*shapes).eqns[0]


def _plain(equation: Any, done: dict[int, Any]) -> Any:
    name = equation.primitive.name
    if name == "jit" and equation.params["name"] == "one_kernel":  # It is plain already.
        return equation
    if name in _PLAIN:
        params = {key: _without_libraries(x, done) for key, x in equation.params.items()}
        return equation.replace(params=params)
    if name not in AS_LOOPS and name not in _APART:
        raise NeedsLibrary(name)
    shapes = tuple(jax.ShapeDtypeStruct(v.aval.shape, v.aval.dtype) for v in equation.invars)
    params = tuple(item for item in equation.params.items() if item[0] != "update_jaxpr")
    call = _replacement(equation.primitive, shapes, params, jnp.result_type(float))
    return equation.replace(primitive=call.primitive, params=call.params) if call else equation


def _evaluate(jaxpr: Jaxpr, constants: list[Any], leaves: list[Any]) -> list[Any]:
    return jax.core.eval_jaxpr(jaxpr, constants, *leaves)  # pyright: ignore[reportAttributeAccessIssue]


def _called(function: Callable[..., Any], args: Any, compiled: Callable[[Jaxpr], Any]) -> Any:
    """Trace a function, and return `compiled(jaxpr)(constants, leaves)` as its result."""
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    jaxpr, constants = pruned(program)
    results = sequential_vmap(compiled(jaxpr))(constants, jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _as_kernel(jaxpr: Jaxpr) -> Callable[..., list[Any]]:
    try:
        plain = partial(_evaluate, _without_libraries(jaxpr, {}))
    except NeedsLibrary:
        return partial(_evaluate, jaxpr)

    def one_kernel(*args: Any) -> list[Any]:
        # XLA aborts on a kernel with an argument that nothing reads. So an inner call takes them
        # all, the barrier keeps constants from being folded into it, and empty ones stay outside.
        full, empty = eqx.partition(args, lambda x: jnp.size(x) > 0)
        empty = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), empty)
        inner = _as_call(lambda full: plain(*eqx.combine(full, empty)))
        return _as_call(inner, xla_cpu_small_call=True)(lax.optimization_barrier(full))

    return jax.jit(one_kernel)


def in_turn(function: Callable[..., Result], *args: Any) -> Result:
    """Return `function(*args)`. Under `vmap`, a CPU takes the members one after another.

    Each member then takes only its own steps, and stays in the cache.
    """
    if not on_cpu():
        return function(*args)
    return _called(function, args, lambda jaxpr: partial(_evaluate, jaxpr))


def in_kernel(function: Callable[..., Result], *args: Any) -> Result:
    """Return `in_turn(function, *args)`, as one kernel on a CPU. It is not differentiable."""
    return _called(function, args, _as_kernel) if on_cpu() else function(*args)
