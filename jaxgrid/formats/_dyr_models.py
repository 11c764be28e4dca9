"""From one `.dyr` record to the parts that it describes."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import devices as d
from ..devices import psse
from ._dyr_records import DyrRecord

_ROUND = "Td1 Td2 Tq1 Tq2 H D xd xq xd1 xq1 x2 xl s10 s12"
_SALIENT = "Td1 Td2 Tq2 H D xd xq xd1 x2 xl s10 s12"
_MACHINES = {"GENCLS": "H D", "GENROU": _ROUND, "GENROE": _ROUND}
_MACHINES |= {"GENSAL": _SALIENT, "GENSAE": _SALIENT}
_MEMBERS = {
    "machine": " ".join([*_MACHINES, "REGCA1"]),
    "exciter": "SEXS SCRX IEEET1 IEEEX1 EXDC2 ESDC1A ESDC2A EXAC1 EXAC2 ESAC1A ESAC6A EXST1 ESST1A "
    "ESST3A ESST4B EXPIC1",
    "governor": "TGOV1 GAST HYGOV IEEEG1 GGOV1",
    "stabiliser": "IEEEST ST2CUT STAB1 PSS2A PSS2B",
    "control": "REECB1",
    "plant": "REPCA1",
}
SLOTS = {model: slot for slot, models in _MEMBERS.items() for model in models.split()}

# The forms of a model that are not supported, and the values that ask for them.
_VARIANTS: dict[str, tuple[str, Callable[[dict[str, Any]], Any]]] = {
    "IEEEG1": ("with a second machine", lambda v: v["JBUS"]),
    "GGOV1": ("with a transport delay", lambda v: v["Teng"]),
    "REPCA1": ("on a branch's flow", lambda v: v["from"] or v["to"]),
}
# Limits at which a zero is no "off": if all of a group are zero, a signal cannot move.
_LOCKS = (
    *("Uo", "Uc", "Ropen", "Rclose", "Rrpwr", "dPmax", "dPmin", "Vup", "maxerr minerr"),
    *("VIMAX VIMIN", "emax emin", "LSMAX LSMIN", "VSTMAX VSTMIN", "HLIM"),
    *("VS1MAX VS1MIN", "VS2MAX VS2MIN"),
)
_BUSES = ("bus", "bus1", "bus2")
_RULES = {
    "positive": (lambda x: x > 0, "positive"),
    "non_negative": (lambda x: x >= 0, "zero or more"),
}


def value_names(model: str) -> list[str]:
    """Return the names of a record's values after its id."""
    return (_MACHINES.get(model) or getattr(psse, model).record).split()


class Source(NamedTuple):
    """What a `.raw` file says of a generator's impedance, pu of its rating."""

    r: float = 0.0
    x: float | None = None
    step_up: bool = False


class Entry:
    """A record of a known model, with its values by name."""

    def __init__(self, record: DyrRecord) -> None:
        self.record, self.model = record, record.model
        self._names = value_names(self.model)
        found = len(record.cells) - 3
        if found != len(self._names):
            advice = "Is a '/' missing?" if found > len(self._names) else "Complete the record."
            raise record.error(
                f"{self.model} takes {len(self._names)} values after its id, but has "
                f"{max(found, 0)}. {advice}"
            )
        texts = {"circuit", "M"} if self.model == "IEEEG1" else {"circuit"}
        self.values: dict[str, Any] = {
            name: record.real(i, f"{name} of {self.model}")
            for i, name in enumerate(self._names, 3)
            if name not in texts
        }

    def unsupported(self) -> str | None:
        form, asked = _VARIANTS.get(self.model, ("", lambda _: False))
        return f"{self.model} {form}" if asked(self.values) else None

    def locks(self) -> list[str]:
        """Return the limits whose zeros hold a signal still."""
        groups = (group.split() for group in _LOCKS)
        return [x for group in groups if all(self.values.get(x) == 0 for x in group) for x in group]

    def remote_buses(self, own: int) -> dict[str, int]:
        """Return the other buses that it measures, by the name of the flag that says so."""
        v = self.values
        return {
            key.replace("bus", "remote"): abs(self.record.integer(3 + self._names.index(key), key))
            for key in _BUSES
            if abs(v.get(key, 0)) not in (0, own)
            and v.get(key.replace("bus", "code"), 2) in (2, 5, 6)
        }

    def refuse(self, name: str, rule: str) -> ValueError:
        problem = f"{name} of {self.model} is {self.values[name]:g}, but must be {rule}."
        return self.record.error(problem, 3 + self._names.index(name))

    def make(self, kind: Any, **more: Any) -> Any:
        """Return an instance of `kind`, from the values that its fields name."""
        for field in dataclasses.fields(kind):
            if field.name not in self.values:
                continue
            value, allowed = self.values[field.name], field.metadata.get("allowed")
            if allowed and value not in allowed:
                raise self.refuse(field.name, f"one of {', '.join(map(str, allowed))}")
            holds, rule = _RULES.get(field.metadata.get("kind", "free"), (None, ""))
            if holds and not holds(value):
                raise self.refuse(field.name, rule)
            more[field.name] = int(value) if allowed else value
        return kind(**more)

    def machine(self, source: Source) -> dict[str, Any] | d.IdealSource:
        """Return the shaft and the machine, or an ideal source if the inertia is infinite."""
        if self.model == "GENCLS":
            if source.x is None or source.r < 0 or source.x < 0 or not source.x + source.r:
                raise self.record.error(
                    "GENCLS takes its reactance from ZX in the .raw file, which must be positive."
                )
            if self.values["H"] == 0:
                return d.IdealSource(source.r, source.x)
            machine = d.ClassicalMachine(source.x, source.r)
            return {"shaft": self.make(d.PowerShaft, classical=True), "machine": machine}
        for name in {"xd", "xd1", "xq1"} & set(self.values):
            if self.values[name] <= self.values["xl"]:
                raise self.refuse("xl", f"less than {name}")
        kind = d.RoundRotorMachine if "Tq1" in self.values else d.SalientPoleMachine
        machine = self.make(kind, r=source.r, exponential=self.model.endswith("E"))
        return {"shaft": self.make(d.PowerShaft), "machine": machine}
