"""Whether a part keeps the contract of `AbstractModel`, judged from its traces."""

from collections.abc import Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from ...common import is_pattern
from ...devices._parts import Part
from ...devices._phasor import Phasor
from ._tracing import Traced


def check_state(part: Part, state: Any) -> None:
    if state is not None and not hasattr(state, "_fields"):
        name = type(part.skeleton).__name__
        raise ValueError(f"The state of {name} must be a NamedTuple, or None.")


def check_contract(part: Part, traces: Mapping[str, Traced], terminals: Collection[str]) -> None:
    """Raise for the first rule that it breaks. `terminals` are the prefixes of its units'."""
    model, shapes = part.skeleton, {group: traced.shapes for group, traced in traces.items()}
    name = type(model).__name__
    if jax.tree.map(jnp.shape, shapes["rate"]) != jax.tree.map(jnp.shape, shapes["start"]):
        raise ValueError(f"{name}.dynamics must return the same type and shapes as its state.")
    declared = {p.name for p in part.parameters if p.kind == "set_point"}
    if set(shapes["set_point"]) != declared:
        raise ValueError(
            f"{name}.initialize gives the set-points {sorted(shapes['set_point'])}, but the "
            f"class declares {sorted(declared)} with `set_point()`."
        )
    fixed = {None, *(p.name for p in part.parameters if not p.steppable)}
    for limit in shapes["limit"]:
        for end in {limit.lower, limit.upper} - fixed:
            raise ValueError(f"A `Limit` of {name} names {end!r}, which is not a fixed parameter.")
    states = list(getattr(shapes["start"], "_fields", ()))
    masses = set(shapes["mass"]) - {f"{prefix}voltage" for prefix in terminals}
    named = {"mass": masses, "bounds": shapes["bound"], "rotating": model.rotating}
    named["tallies"] = [name for name in model.tallies if not is_pattern(name)]
    for where, names in named.items():
        for state in set(names) - set(states):
            raise ValueError(f"{name}.{where} names {state!r}, but its states are {states}.")
    for leaf in traces["mass"].leaves:
        if leaf.states or leaf.signals:
            raise ValueError(
                f"The mass of {leaf.name!r} in {name} depends on a state or a signal. Use only "
                "parameters in `mass`, and divide by the other factors in `dynamics`."
            )
    currents = {f"{prefix}injection" for prefix in terminals}
    for output, value in shapes["output"].items():
        current = output.endswith(".injection") or (output == "injection" and "" not in terminals)
        if current and output not in currents:
            raise ValueError(f"{name} gives {output!r}, but its currents are {sorted(currents)}.")
        if output in currents and not isinstance(value, Phasor):
            raise ValueError(f"The {output!r} of {name} is a real number, but must be a `Phasor`.")
    needs = {"machine": {"speed", "rotor_angle", "H"}, "forming": {"frequency"}}
    has = set(shapes["output"]) | {p.name for p in part.parameters}
    for missing in needs.get(model.role or "", set()) - has:
        raise ValueError(f"{name} has the role {model.role!r}, which needs {missing!r}.")
