"""Running a function on one batch of scenarios."""

import copy
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from ..compiling import digest_of, fingerprint, jit, on_cpu
from ..results import REASONS, Cause, Solution
from ._result import FAILED, LOST_SYNCHRONISM, NOT_FINITE, OK, RAISED, VOLTAGE_COLLAPSE, Rows, blank
from ._size import accelerator_batch, peak_bytes

_PROBE = 64  # The batch whose trace tells the memory of a scenario.
_NO_MEMORY = "RESOURCE_EXHAUSTED|Out of memory"


def _is_solution(x: Any) -> bool:
    return isinstance(x, Solution)


def _trimmed(x: Any) -> Any:
    """Leave out a solution's cause, which the status gives, its step times and its last state.

    Those would outweigh its outputs. It keeps `shed` and its log if it has relays or a `TripLoad`.
    """
    if not _is_solution(x):
        return x
    x = copy.copy(x)
    vars(x).update(step_times=None, final=None, _cause=None)
    if not x._sheds:
        vars(x).update(shed=None, _history=None)
    return x


def _judged(function: Callable[[Any], Any], scenario: Any) -> tuple[Any, Array]:
    """Return a scenario's result, and its status beside the gravest cause of any solution."""
    whole = function(scenario)
    causes = [x._causes().max() for x in jax.tree.leaves(whole, _is_solution) if _is_solution(x)]
    cause = jnp.array([0, *causes]).max()
    result = jax.tree.map(_trimmed, whole, is_leaf=_is_solution)
    numbers = jnp.array([~jnp.isnan(x).any() for x in jax.tree.leaves(result)]).all()
    code = jnp.select(
        [cause == Cause.LOST_SYNCHRONISM, cause == Cause.VOLTAGE_COLLAPSE, cause > 0, ~numbers],
        [LOST_SYNCHRONISM, VOLTAGE_COLLAPSE, FAILED, NOT_FINITE],
        OK,
    )
    return result, jnp.stack([code, cause])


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
        self._traced_singly = size == 1
        paths, self.structure = jax.tree.flatten_with_path(result)
        self.shapes = {
            jax.tree_util.keystr(path): jax.ShapeDtypeStruct(x.shape[1:], x.dtype)
            for path, x in paths
        }

    def digest(self) -> bytes:
        """Return a digest of the function's operations and of every value that it reads."""
        structure, others, program = self._static
        if not self._traced_singly:
            example = self._arrays, self._take(np.zeros(1, int), 1)
            single = partial(_run_batch, (structure, others), False)
            program = fingerprint(jax.make_jaxpr(single)(*example))
        return digest_of([program, self._arrays])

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
        codes, causes = codes[:count].T
        errors = {
            int(positions[i]): f"It is not ok: {REASONS[causes[i]]}."
            for i in np.flatnonzero(codes == FAILED)
        }
        return Rows(positions, codes, [x[:count] for x in jax.tree.leaves(result)], errors)


def _joined(a: Rows, b: Rows) -> Rows:
    arrays = jax.tree.map(lambda *x: np.concatenate(x), a[:3], b[:3])
    return Rows(arrays[0], arrays[1], arrays[2], a.errors | b.errors)
