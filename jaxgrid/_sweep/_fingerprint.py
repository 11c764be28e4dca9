"""A digest of what a traced function computes.

JAX keeps a compiled program for each function object. A function that reads a global variable, as
one in a notebook does, would then go on with that variable's first value.
"""

import hashlib
import re
from typing import Any
from weakref import WeakKeyDictionary

import jax
import jax.numpy as jnp
import numpy as np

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


def _encoded(item: Any) -> bytes:
    if isinstance(item, list | tuple):
        return b"(" + b",".join(map(_encoded, item)) + b")"
    if hasattr(item, "eqns"):
        return fingerprint(item)
    if hasattr(item, "__array__"):
        is_key = jnp.issubdtype(item.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(item) if is_key else item)
        return f"{array.dtype}{array.shape}".encode() + array.tobytes()
    return b"" if callable(item) else re.sub("0x[0-9a-f]+", "", repr(item)).encode()
