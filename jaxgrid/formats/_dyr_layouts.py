"""The models that a `.dyr` file may name, and the layouts of their records."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

from .. import devices as d

# These are a shaft and a machine, which have no diagram.
_ROUND = "Td1 Td2 Tq1 Tq2 H D xd xq xd1 xq1 x2 xl s10 s12"
_SALIENT = "Td1 Td2 Tq2 H D xd xq xd1 x2 xl s10 s12"
_MACHINES = {"GENCLS": "H D", "GENROU": _ROUND, "GENROE": _ROUND}
_MACHINES |= {"GENSAL": _SALIENT, "GENSAE": _SALIENT}
# By the slot that a unit has to fill, those of its controls.
CONTROLS = {
    "machine": ("exciter", "governor", "stabiliser"),
    "converter": ("control", "plant", "torque", "drive_train", "aerodynamics", "pitch"),
    "generator": (),
}
COMPENSATOR = "IEEEVC"  # Its two values go to the unit's exciter.


class RecordLayout(NamedTuple):
    """A model's slot, and the names of its record's values after the id.

    Attributes:
        kind: Its diagram, or the base class for a machine that has none.
    """

    slot: str
    names: list[str]
    kind: Any = d.AbstractDiagram

    @property
    def place(self) -> str:
        """What a unit can have only one record for."""
        return "machine" if self.slot in CONTROLS else self.slot

    def defaults(self) -> dict[str, Any]:
        """Return the values that may be left off the end of a record."""
        fields = dataclasses.fields(self.kind)
        known = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        last = [*itertools.takewhile(known.__contains__, reversed(self.names))]
        return {name: known[name] for name in last}


def layout_of_record(kind: Any) -> RecordLayout:
    """Return the layout of a diagram's record, or say what its class has to declare."""
    if not (isinstance(kind, type) and issubclass(kind, d.AbstractDiagram)):
        raise ValueError(f"`models` holds {kind!r}. Give subclasses of `devices.AbstractDiagram`.")
    slots = [slot for head, controls in CONTROLS.items() for slot in (head, *controls)]
    slots += ["load", "hvdc"]
    if kind.slot not in slots:
        raise ValueError(f"The `slot` of {kind.__name__} is {kind.slot!r}. Make it one of {slots}.")
    names, missing = kind.record.split(), dataclasses.MISSING
    needed = [f.name for f in dataclasses.fields(kind) if f.default is f.default_factory is missing]
    for name in needed + ["H", "D"] * (kind.slot == "machine"):
        if name not in names:
            raise ValueError(f"The `record` of {kind.__name__} has no {name}. Add it there.")
    return RecordLayout(str(kind.slot), names, kind)


def record_layouts(models: Iterable[Any] = ()) -> dict[str, RecordLayout]:
    """Return the layouts by name: of PSS/E's models, and of `models`, which take precedence."""
    kinds = [*(getattr(d.psse, name) for name in d.psse.__all__), *models]
    layouts = {name: RecordLayout("machine", names.split()) for name, names in _MACHINES.items()}
    layouts[COMPENSATOR] = RecordLayout("compensator", ["RC", "XC"])
    return layouts | {x.kind.__name__.upper(): x for x in map(layout_of_record, kinds)}
