"""Spreading the batches of a sweep over workers."""

import hashlib
import logging
import os
import warnings
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing, nullcontext
from functools import partial
from itertools import cycle, islice
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from ..common import is_known, keeping, progress, uninterrupted
from ..compiling import for_platform, on_cpu, platform
from ._batches import Batches
from ._hosts import exchange, own_share
from ._journal import Completion, Journal
from ._result import OK, STATUSES, Rows, SweepResult, Table

_MAX_BYTES = 2**34
_GRACE = 0.1  # s that Ctrl-C waits for the batches in hand.
_RERUNS, _SAME_AFTER_UPGRADE = 8, 2e-6


def sweep(
    fn: Callable[[Any], Any],
    scenarios: Any,
    *,
    folder: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    workers: int | None = None,
) -> SweepResult:
    """Return `fn(scenario)` for each scenario, using every core, device and host.

    A scenario that fails does not stop the others, and one warning reports how many failed. Under
    `jax.distributed`, make the same call on every host; each gets all the results.

    Args:
        fn: Takes one scenario and returns a pytree of arrays, which may hold a `Solution`.
            It must work under `jit` and `vmap`.
        scenarios: A pytree of arrays or lists, such as a dict, each with one row for each scenario.
        folder: A folder in which results are saved as they finish. Repeat the same call to resume
            an interrupted sweep.
        batch_size: How many scenarios are computed together with `vmap`. The default is 1 on a CPU,
            where a batch is no faster, and on an accelerator as many as suit its memory. It is
            halved whenever memory runs out.
        workers: How many batches run at once on this host; by default, one for each core or
            accelerator.
    """
    result = sweep_quietly(fn, scenarios, folder, batch_size, workers, "Sweep")
    if not result.ok.all():
        first = int(np.argmin(result.ok))
        reason = result.errors.get(first, f"Its status is '{result.status[first]}'.")
        warnings.warn(
            f"{np.sum(~result.ok)} of {len(result.ok)} scenarios did not succeed; see `status`. "
            f"The first is at position {first}. {reason}",
            stacklevel=2,
        )
    return result


def sweep_quietly(
    fn: Callable[[Any], Any],
    scenarios: Any,
    folder: str | os.PathLike[str] | None,
    batch_size: int | None,
    workers: int | None,
    description: str,
    complete: Completion | None = None,
) -> SweepResult:
    """Return `sweep`, for a caller that reports failures itself."""
    for name, value in (("batch_size", batch_size), ("workers", workers)):
        if value is not None and not (isinstance(value, int | np.integer) and value > 0):
            raise ValueError(f"`{name}` is {value!r}, but must be a positive whole number.")
    scenarios, count = _as_arrays(scenarios)
    devices = jax.local_devices(backend="cpu" if on_cpu() else None)
    places = list(islice(cycle(devices), workers or (_cores() if on_cpu() else len(devices))))
    batches = Batches(fn, scenarios, batch_size, places)
    shapes = list(batches.shapes.values())
    if not shapes:
        raise ValueError("The function returns no array. Return a number, a dict or a Solution.")
    if (needed := count * sum(x.size * x.dtype.itemsize for x in shapes)) > _MAX_BYTES:
        raise ValueError(
            f"The results would take {needed / 2**30:.0f} GB, and the limit is "
            f"{_MAX_BYTES // 2**30}. Return metrics or fewer outputs, or split the scenarios."
        )
    table, identity = Table(shapes, count), _digest(scenarios)
    journal = None
    if folder is not None:
        journal = Journal(folder, identity, batches.digest(), batches.shapes, complete)
        _resume(journal, table, batches, devices[0])

    def result() -> SweepResult:
        values = jax.tree.unflatten(batches.structure, table.leaves)
        status = np.array(STATUSES, object)[table.codes]
        return SweepResult(values, status, dict(sorted(table.errors.items())))

    own = own_share(table, identity)
    with (
        keeping("the sweep so far, in which the other scenarios are 'pending'", result),
        progress(description, len(own), "scenario") as bar,
        nullcontext(lambda _: None) if journal is None else journal.writing() as keep,
        closing(_finished(batches, own, places)) as finished,
    ):
        for rows in finished:
            keep(rows)
            if rows is not None:
                table.put(rows)
                bar.update(len(rows.positions))
    exchange(table)
    return result()


def _as_arrays(scenarios: Any) -> tuple[Any, int]:
    if not is_known(scenarios):
        raise ValueError(
            "A sweep cannot run under `jit` or `grad`. Use `jit` or `grad` inside the function "
            "that you pass to `sweep`."
        )
    if hasattr(scenarios, "columns"):  # A DataFrame gives its columns.
        scenarios = {name: scenarios[name] for name in scenarios.columns}
    scenarios = jax.tree.map(np.asarray, scenarios, is_leaf=lambda x: isinstance(x, list))
    lengths = {}
    for path, leaf in jax.tree.leaves_with_path(scenarios):
        name = f"scenarios{jax.tree_util.keystr(path)}"
        if leaf.dtype.kind not in "biufc" or leaf.ndim == 0 or len(leaf) == 0:
            raise ValueError(
                f"`{name}` must be an array of numbers with a row for each scenario, as in "
                "{'H': [3.0, 4.0]}. Turn names into numbers with `system.index`."
            )
        lengths.setdefault(len(leaf), name)
    if len(lengths) != 1:
        found = " and ".join(f"`{name}` has {n}" for n, name in lengths.items()) or "there is none"
        raise ValueError(f"Every array needs one row for each scenario, but {found}.")
    return scenarios, next(iter(lengths))


def _digest(scenarios: Any) -> bytes:
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(scenarios):
        digest.update(f"{jax.tree_util.keystr(path)} {leaf.dtype.name} {leaf.shape}".encode())
        digest.update(np.ascontiguousarray(leaf, leaf.dtype.newbyteorder("<")).data)
    return digest.digest()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _differs(table: Table, again: Rows, tolerance: float) -> bool:
    """Return whether a row has changed by more than a share of its size, and more than rounding."""
    for column, (new,) in zip(table.leaves, again.leaves, strict=True):
        if np.issubdtype(new.dtype, np.inexact):
            share = max(tolerance, 10 * np.finfo(new.dtype).eps ** 0.5)
            largest = np.abs(new).max(initial=0, where=np.isfinite(new))
            if not np.allclose(column[again.positions[0]], new, share, share * largest):
                return True
    return False


def _resume(journal: Journal, table: Table, batches: Batches, device: Any) -> None:
    """Read what is finished, and run some of it again for changes that no digest can show.

    Those are changes behind a callback, and any at all in a folder from before an upgrade.
    """
    for rows in journal.read():
        table.put(rows)
    done = np.flatnonzero(table.codes == OK)[::-1]
    count, tolerance = (1, 0.0) if journal.verified else (_RERUNS, _SAME_AFTER_UPGRADE)
    for position in done[np.linspace(0, len(done) - 1, min(count, len(done)), dtype=int)]:
        if _differs(table, batches.run(np.array([position]), device), tolerance):
            if journal.verified:
                raise ValueError(journal.changed(position))
            warnings.warn(f"Since an upgrade: {journal.changed(position)}", stacklevel=4)
            return


def _finished(
    batches: Batches, positions: Int[np.ndarray, " own"], devices: list[Any]
) -> Generator[Rows | None]:
    """Yield each batch as it ends, and `None` while waiting. Each worker has one in hand."""
    size = batches.size
    pieces = (positions[i : i + size] for i in range(0, len(positions), size))
    double, target = jax.config.read("jax_enable_x64"), platform()
    # The usual platform stays unset, so that the caller's cached traces serve.
    suited = nullcontext if target == jax.default_backend() else partial(for_platform, target)

    def run(piece: np.ndarray, device: Any) -> Rows:
        with jax.enable_x64(double), suited():  # A thread does not inherit the caller's context.
            return batches.run(piece, device)

    pool, running = ThreadPoolExecutor(len(devices)), {}
    idle, waiting = list(dict.fromkeys(devices)), devices[len(set(devices)) :]
    # JAX logs a traceback for each scenario that raises. Its message is in the result.
    log, quiet = logging.getLogger("jax._src.callback"), logging.Filter("nothing")
    log.addFilter(quiet)
    try:
        while True:
            with uninterrupted():  # Until the caller has stored what is yielded.
                for device, piece in zip(idle, pieces, strict=False):
                    running[pool.submit(run, piece, device)] = device
                if not running:
                    return
                done, _ = wait(running, 0.25, FIRST_COMPLETED)
                idle = [running.pop(future) for future in done]
                if done:  # Workers that share a device start once it has compiled.
                    idle, waiting = idle + waiting, []
                yield from [future.result() for future in done] or [None]
    except KeyboardInterrupt:
        done, _ = wait(running, _GRACE)
        yield from (future.result() for future in done if future.exception() is None)
        raise
    finally:
        log.removeFilter(quiet)
        pool.shutdown(wait=False)
