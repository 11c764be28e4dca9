"""Which inputs each result of a traced function can depend on."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from jax.extend.core import Literal

Needs: TypeAlias = frozenset[int]


def follow(jaxpr: Any, inputs: Sequence[Needs]) -> list[Needs]:
    """Return the union of the `inputs` that reach each result. Later inputs may be left out."""
    needs = dict(zip(jaxpr.invars, inputs, strict=False))

    def of(var: Any) -> Needs:
        return frozenset() if isinstance(var, Literal) else needs.get(var, frozenset())

    for equation in jaxpr.eqns:
        needs |= dict.fromkeys(equation.outvars, frozenset().union(*map(of, equation.invars)))
    return [of(var) for var in jaxpr.outvars]
