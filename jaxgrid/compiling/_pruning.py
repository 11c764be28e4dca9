"""Leaving out of a trace what its results do not need, before anything hides it from JAX."""

from typing import Any

from jax.extend.core import ClosedJaxpr, Jaxpr
from jax.interpreters import partial_eval as pe


def pruned(closed: ClosedJaxpr) -> tuple[Jaxpr, list[Any]]:
    """Return the jaxpr without unused operations and constants, and the constants that are left."""
    jaxpr, _ = pe.dce_jaxpr(closed.jaxpr, [True] * len(closed.out_avals), instantiate=True)
    read = {id(x) for atoms in (jaxpr.outvars, *(e.invars for e in jaxpr.eqns)) for x in atoms}
    kept = {v: x for v, x in zip(jaxpr.constvars, closed.consts, strict=True) if id(v) in read}
    return jaxpr.replace(constvars=list(kept)), list(kept.values())
