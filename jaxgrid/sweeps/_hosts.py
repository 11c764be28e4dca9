"""Sharing a sweep among the processes of `jax.distributed`."""

import json

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jaxtyping import Int

from ._result import PENDING, Table

_MESSAGE_BYTES = 2**24


def _from_all(x: np.ndarray) -> np.ndarray:
    """Return every host's `x`. As bytes, it is safe from JAX's narrowing of types."""
    if not x.size:
        return np.stack([x] * jax.process_count())
    gathered = np.array(process_allgather(np.ascontiguousarray(x).reshape(-1).view(np.uint8)))
    return gathered.view(x.dtype).reshape(-1, *x.shape)


def own_share(table: Table, identity: bytes) -> Int[np.ndarray, " positions"]:
    """Return this host's part of the scenarios that no host has finished."""
    if jax.process_count() == 1:
        return np.flatnonzero(table.codes == PENDING)
    if np.ptp(_from_all(np.frombuffer(identity, np.uint8)), axis=0).any():
        raise ValueError(
            "The hosts were given different scenarios. Give every host the full set of scenarios."
        )
    left = np.flatnonzero((_from_all(table.codes) == PENDING).all(axis=0))
    return left[jax.process_index() :: jax.process_count()]


def exchange(table: Table) -> None:
    """Give every host every row, a bounded piece at a time."""
    if jax.process_count() == 1:
        return
    codes = _from_all(table.codes)
    owner, everyone = np.argmax(codes != PENDING, axis=0), np.arange(len(table.codes))
    table.codes = codes[owner, everyone]
    for column in table.leaves:
        step = max(1, _MESSAGE_BYTES // max(1, column[:1].nbytes * len(codes)))
        for start in range(0, len(column), step):
            piece, owners = column[start : start + step], owner[start : start + step]
            piece[...] = _from_all(piece)[owners, np.arange(len(piece))]
    text = json.dumps(table.errors).encode()
    padded = text.ljust(_from_all(np.array(len(text))).max())
    for theirs in _from_all(np.frombuffer(padded, np.uint8)):
        table.errors.update({int(i): m for i, m in json.loads(theirs.tobytes()).items()})
