"""A digest of what a traced function computes.

JAX keeps a compiled program for each function object. A function that reads a global variable, as
one in a notebook does, would then go on with that variable's first value.
"""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ._platform import platform

_KNOWN: WeakKeyDictionary[Any, bytes] = WeakKeyDictionary()  # Inner programs recur unchanged.


def fingerprint(program: Any) -> bytes:
    """Return a digest of a jaxpr's operations, wiring and constants."""
    if program not in _KNOWN:
        jaxpr = getattr(program, "jaxpr", program)
        digest = hashlib.sha256(_encoded(list(getattr(program, "consts", ()))))
        numbers = {v: i for i, v in enumerate((*jaxpr.constvars, *jaxpr.invars))}

        def read(atoms: Any) -> list[Any]:
            return [np.asarray(v.val) if hasattr(v, "val") else numbers[v] for v in atoms]

        for eqn in jaxpr.eqns:
            digest.update(_encoded([eqn.primitive.name, read(eqn.invars), *eqn.params.values()]))
            for v in eqn.outvars:
                numbers[v] = len(numbers)
        digest.update(_encoded(read(jaxpr.outvars)))
        _KNOWN[program] = digest.digest()
    return _KNOWN[program]


def digest_of(item: Any) -> bytes:
    """Return a digest of nested lists of arrays, programs and plain values."""
    return hashlib.sha256(_encoded(item)).digest()


@cache
def _installed() -> bytes:
    """Return a digest of our source, which changes between releases, and of what traces it."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
    versions = [module.__version__ for module in (jax, np, eqx, diffrax)]
    return hashlib.sha256(b"".join(sources) + repr([versions, sys.version]).encode()).digest()


def tracer_digest() -> bytes:
    """Return a digest of all besides a function that its fingerprint depends on."""
    return digest_of([_installed(), platform(), jax.default_backend()])


def _encoded(item: Any) -> bytes:
    if isinstance(item, list | tuple):
        return b"(" + b",".join(map(_encoded, item)) + b")"
    if isinstance(item, bytes):
        return item
    if isinstance(item, set | frozenset):  # Their order differs between processes.
        return b"{" + b",".join(sorted(map(_encoded, item))) + b"}"
    if hasattr(item, "traced"):  # A program of ours.
        return fingerprint(item.traced)
    if hasattr(item, "eqns"):
        return fingerprint(item)
    if hasattr(item, "__array__"):
        is_key = jnp.issubdtype(item.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(item) if is_key else item)
        return f"{array.dtype}{array.shape}".encode() + array.tobytes()
    return b"" if callable(item) else re.sub("0x[0-9a-f]+", "", repr(item)).encode()
