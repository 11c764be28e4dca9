"""Saving and loading surrogates, identified models, learned devices, runs and screens."""

import os
from typing import Any

from ..common import arrays_of, opened, static_fields, write
from ..equivalents import NeuralEquivalent, read_equivalent
from ..hybrid._files import read_learned
from ..hybrid._models import AbstractLearned
from ..identification._files import read_arx, read_grey_box, read_neural_ode, write_predictor
from ..results import Solution, State, read_solution, read_state, write_solution, write_state
from ..surrogates._ctesn import CTESN
from ..surrogates._files import read_ctesn


def save(
    path: str | os.PathLike[str],
    model: Any,
) -> None:
    """Write a learned model, a `Solution`, a run's `final` or the result of `screen`.

    An existing file is replaced only after the new one is complete.
    """
    if type(model).__name__ not in _READERS:
        raise ValueError(
            f"Call `save(path, model)` with one of {list(_READERS)}, not a {type(model).__name__}."
        )
    if isinstance(model, State):
        write_state(path, model)
    elif isinstance(model, Solution):
        write_solution(path, model)
    elif type(model).__name__ == "ScreenTable":
        _tables().write_table(path, model)
    elif isinstance(model, CTESN | AbstractLearned | NeuralEquivalent):
        header = {key: x for key, x in static_fields(model).items() if key != "choices" or x}
        write(path, {"kind": type(model).__name__, **header}, arrays_of(model))
    else:
        write_predictor(path, model)


def load(path: str | os.PathLike[str], *, known: Any = None) -> Any:
    """Return what `save` wrote, of up to 8 GB.

    A saved file holds no code. To load a `GreyBox`, pass your module of known equations again as
    `known`; its parameter values do not matter.
    """
    with opened(path) as (header, arrays):
        if header["kind"] == "checkpoint":
            raise ValueError("it is a checkpoint, so pass it to `jg.identify` as `checkpoint=`")
        if header["kind"] == "run":
            raise ValueError("it is a training run, so pass its folder to `jg.CTESN.fit`")
        if header["kind"] not in _READERS:
            raise ValueError(f"it holds a {header['kind']!r}, which this release does not know")
        if header["kind"] == "GreyBox":
            return read_grey_box(header, arrays, known)
        return _READERS[header["kind"]](header, arrays)


def _tables() -> Any:
    from ..planning import _table  # It imports pandas, which `import jaxgrid` does not.

    return _table


_READERS: dict[str, Any] = {"CTESN": read_ctesn, "NeuralODE": read_neural_ode, "ARX": read_arx}
_READERS |= {"NeuralDevice": read_learned, "NeuralPart": read_learned, "State": read_state}
_READERS |= {"GreyBox": read_grey_box, "GraphODE": read_grey_box}
_READERS |= {"NeuralEquivalent": read_equivalent, "Solution": read_solution}
_READERS |= {"ScreenTable": lambda header, arrays: _tables().read_table(header, arrays)}
