"""Each type of part, traced once for one unit. All that the assembler knows of it follows.

Its results fall into *groups*. `initialize` gives `start` (the state), `set_point`, `handed` (the
signals for later parts) and `limit`. The equations give `output`, `rate`, `mass`, `bound` and
`regime`.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ...common import is_known
from ...devices._choices import Mixed
from ...devices._model import AbstractModel, Signals
from ...devices._parts import Part, leaf_name
from ...devices._phasor import Phasor
from ._formula import Formula

Method: TypeAlias = Literal["start", "early", "late"]


class Leaf(NamedTuple):
    """One array among a part's results. It is plain data, which the store can keep.

    Attributes:
        name: That of the state, signal or parameter that it belongs to.
        label: Its whole path, if that holds further arrays.
        part: `"_real"` or `"_imag"` in a phasor, and otherwise empty.
        states: The leaves of the state that it can depend on.
        signals: Likewise the signals, each as its name and its leaf.
        zero: Whether it is zero whatever the parameters.
    """

    name: str
    label: str
    part: str
    shape: Sequence[int]
    states: Sequence[int]
    signals: Sequence[tuple[str, int]]
    zero: bool

    def scalars(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Yield the name and the index of each of its numbers."""
        for index in np.ndindex(*self.shape):
            yield self.label + "".join(f"_{i}" for i in index) + self.part, index


class Traced(NamedTuple):
    """One group of results.

    Attributes:
        numbers: The value in `formula` of each leaf.
        shapes: The group as the model returned it, with the shape of each array.
    """

    formula: Formula
    numbers: Sequence[int]
    leaves: list[Leaf]
    shapes: Any


def _is_phasor(x: Any) -> bool:
    return isinstance(x, Phasor)


def _real_arrays(tree: Any) -> Any:
    """Return `tree` with complex numbers as phasors, and all numbers as float arrays."""
    tree = dict(tree) if isinstance(tree, Mapping) else tree
    tree = jax.tree.map(lambda x: Phasor(x.real, x.imag) if jnp.iscomplexobj(x) else x, tree)
    return jax.tree.map(lambda x: x if _is_real_array(x) else jnp.asarray(x, float), tree)


def _is_real_array(x: Any) -> bool:
    return not is_known(x) and x.dtype == jnp.result_type(float)


def _groups(model: AbstractModel[Any], method: Method, x: Any, s: Signals) -> dict[str, Any]:
    if method != "start":
        return model._early(x, s) if method == "early" else model._late(x, s)
    names = "start", "set_point", "handed", "limit"
    return dict(zip(names, model.initialize(s), strict=True))


def _named(shapes: Any) -> Iterator[tuple[str, str, str, tuple[int, ...]]]:
    for path, node in jax.tree.flatten_with_path(shapes, is_leaf=_is_phasor)[0]:
        parts = {"_real": node.real, "_imag": node.imag} if _is_phasor(node) else {"": node}
        yield from ((leaf_name(path[:1]), leaf_name(path), k, x.shape) for k, x in parts.items())


def trace(
    part: Part,
    choices: tuple[tuple[int, ...], ...],
    base_speed: float,
    method: Method,
    state: Any,
    signals: Mapping[str, Any],
) -> dict[str, Traced]:
    """Return a method's groups. Systems that have a part in common share its traces.

    Args:
        choices: For each of the part's choices, the values that its units have.
        state: The shapes of the state, and `signals` those of what it may read.
    """
    shapes, tree = jax.tree.flatten((state, dict(signals)))
    return _trace(part, choices, base_speed, method, tree, tuple(shapes), jnp.result_type(float))


@lru_cache(maxsize=1024)
def _trace(
    part: Part, choices: Any, base_speed: float, method: Method, tree: Any, shapes: Any, real: Any
) -> dict[str, Traced]:
    zeros: set[tuple[str, str]] = set()

    def run(parameters: Any, flags: Any, x: Any, given: dict[str, Any]) -> dict[str, Any]:
        chosen = {
            name: Mixed(values, own) if len(values) > 1 else values[0]
            for name, values, own in zip(part.choices, choices, flags, strict=True)
        }
        signals = Signals(**{"base_speed": base_speed, **given})
        groups = _groups(part.rebuild(parameters, chosen), method, x, signals)
        masses = groups.get("mass", {}).items()
        zeros.update(("mass", k) for k, mass in masses if is_known(mass) and not np.any(mass))
        return {k: x if k == "regime" else _real_arrays(x) for k, x in groups.items()}

    state, signals = tree.unflatten(jax.ShapeDtypeStruct(x.shape, real) for x in shapes)
    parameters = [jax.ShapeDtypeStruct(p.shape, real) for p in part.parameters]
    flags = [jax.ShapeDtypeStruct((), np.int32)] * len(choices)
    closed, results = jax.make_jaxpr(run, return_shape=True)(parameters, flags, state, signals)
    counted = {"parameter": parameters, "choice": flags, "state": jax.tree.leaves(state)}
    inputs: list[Any] = [(kind, i) for kind, xs in counted.items() for i in range(len(xs))]
    for name in sorted(signals):
        inputs += [("signal", (name, j)) for j in range(len(jax.tree.leaves(signals[name])))]
    formula, groups = Formula(closed, inputs), {}
    outputs = iter(formula.outputs)
    for group in sorted(results):
        numbers, leaves = [], []
        for name, *described in _named(results[group]):
            numbers.append(next(outputs))
            needs = formula.needs(numbers[-1])
            read = ([x for kind, x in needs if kind == wanted] for wanted in ("state", "signal"))
            leaves.append(Leaf(name, *described, *read, (group, name) in zeros))  # pyright: ignore[reportCallIssue, reportArgumentType]
        groups[group] = Traced(formula, numbers, leaves, results[group])
    return groups
