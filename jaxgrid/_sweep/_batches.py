"""Running a function on one batch of scenarios."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from .._compile import jit
from .._platform import on_cpu
from .._solution import Solution
from ._fingerprint import fingerprint
from ._result import FAILED, NOT_FINITE, OK, RAISED, Rows, blank
from ._size import accelerator_batch, peak_bytes

_PROBE = 64  # The batch whose trace tells the memory of a scenario.
_NO_MEMORY = "RESOURCE_EXHAUSTED|Out of memory"


def _is_solution(x: Any) -> bool:
    return isinstance(x, Solution)


def _without_steps(x: Any) -> Any:
    """A solution's step times are padded to `max_steps`, and would outweigh its outputs."""
    if _is_solution(x) and x.step_times is not None:
        return eqx.tree_at(lambda s: s.step_times, x, None)
    return x


def _judged(function: Callable[[Any], Any], scenario: Any) -> tuple[Any, Array]:
    result = jax.tree.map(_without_steps, function(scenario), is_leaf=_is_solution)
    solved = [x.ok.all() for x in jax.tree.leaves(result, _is_solution) if _is_solution(x)]
    numbers = [~jnp.isnan(x).any() for x in jax.tree.leaves(result)]
    code = jnp.where(jnp.array(numbers).all(), OK, NOT_FINITE)
    return result, jnp.where(jnp.array(solved).all(), code, FAILED)


def _run_batch(static: Any, mapped: bool, arrays: Sequence[Any], batch: Any) -> tuple[Any, Array]:
    structure, others, *_ = static
    function = jax.tree.unflatten(structure, eqx.combine(list(arrays), list(others)))
    if mapped:
        return jax.vmap(lambda scenario: _judged(function, scenario))(batch)
    single = _judged(function, jax.tree.map(lambda x: x[0], batch))
    return jax.tree.map(lambda x: jnp.asarray(x)[None], single)


_compiled = jit(_run_batch, static_argnums=(0, 1))


class Batches:
    """A function, compiled for batches of one size, and the scenarios that it is to run on.

    Args:
        size: By default 1 on a CPU, which takes the members of a batch in turn anyway, and else as
            many as suit the memory.
        workers: The device of each worker.

    Attributes:
        size: It is halved whenever memory runs out.
        structure: The pytree of a result.
        shapes: Those of one scenario's leaves, by path.
    """

    def __init__(
        self, function: Callable[[Any], Any], scenarios: Any, size: int | None, workers: list[Any]
    ) -> None:
        leaves, structure = jax.tree.flatten(function)
        self._arrays, others = eqx.partition(leaves, eqx.is_array)
        self._scenarios, self._placed = scenarios, {}
        count = len(jax.tree.leaves(scenarios)[0])
        size = min(count, size or 1) if size or on_cpu() else None
        example = self._arrays, self._take(np.zeros(1, int), size or _PROBE)
        afresh = partial(_run_batch, (structure, others), size != 1)
        program, (result, _) = jax.make_jaxpr(afresh, return_shape=True)(*example)
        self.size = size or accelerator_batch(count, workers, peak_bytes(program.jaxpr) / _PROBE)
        self._static = structure, tuple(others), fingerprint(program)
        paths, self.structure = jax.tree.flatten_with_path(result)
        self.shapes = {
            jax.tree_util.keystr(path): jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
            for path, x in paths
        }

    def _take(self, positions: Int[np.ndarray, " rows"], size: int) -> Any:
        return jax.tree.map(lambda x: x[np.resize(positions, size)], self._scenarios)

    def _in_halves(self, positions: Int[np.ndarray, " rows"], device: Any) -> Rows:
        return _joined(*(self.run(half, device) for half in np.array_split(positions, 2)))

    def run(self, positions: Int[np.ndarray, " rows"], device: Any) -> Rows:
        """Run some scenarios. If one raises, the others still get their results."""
        size = self.size
        if len(positions) > size:
            return self._in_halves(positions, device)
        if device not in self._placed:
            self._placed[device] = jax.device_put(self._arrays, device)
        try:
            arguments = self._placed[device], jax.device_put(self._take(positions, size), device)
            result, codes = jax.device_get(_compiled(self._static, size > 1, *arguments))
        except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
            if isinstance(error, MemoryError) or re.search(_NO_MEMORY, str(error)):
                if size == 1:
                    raise MemoryError(
                        f"A single scenario does not fit the memory of {device}. Sample fewer "
                        "times or outputs, or use fewer `workers`."
                    ) from error
                self.size = min(self.size, -(-size // 2))
                return self.run(positions, device)
            # Only a check inside the function is a scenario's fault.
            if "callback" not in str(error).lower():
                raise
            if len(positions) > 1:
                return self._in_halves(positions, device)
            message = re.split(r"(?m)^[\w.]+(?:Error|Exception): ", str(error))[-1].strip()
            leaves = [blank(shape, 1) for shape in self.shapes.values()]
            return Rows(positions, np.array([RAISED]), leaves, {int(positions[0]): message})
        count = len(positions)
        return Rows(positions, codes[:count], [x[:count] for x in jax.tree.leaves(result)], {})


def _joined(a: Rows, b: Rows) -> Rows:
    arrays = jax.tree.map(lambda *x: np.concatenate(x), a[:3], b[:3])
    return Rows(arrays[0], arrays[1], arrays[2], a.errors | b.errors)
