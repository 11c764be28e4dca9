"""A generator's model, from its records in a `.dyr` file."""

from dataclasses import fields, replace
from typing import Any

from .. import devices as d
from ..grid.case import Generator, InService, SourceImpedance
from ._dyr_layouts import CONTROLS
from ._dyr_models import Entry
from ._dyr_report import Report

_NEEDS = {"stabiliser": "exciter", "plant": "control"}
_OF_TURBINE = ("torque", "drive_train", "aerodynamics", "pitch")
_OVERLOAD = 5
_PLACEHOLDER = 1.0  # pu; a converter's ZX of this or more is what files hold when it is not used.


class GeneratorBuilder:
    """It makes the models of the generators of one network."""

    def __init__(self, grid: InService, base_power: float, report: Report) -> None:
        self._base_power = base_power
        self._report, self._buses = report, {bus.number for bus in grid.buses}
        self.running = {g.name for g in grid.generators}
        ends = [(b.from_bus, b.to_bus, b.circuit) for b in grid.branches]
        self._branches = {x: c for a, b, c in ends for x in ((a, b, c.upper()), (b, a, c.upper()))}

    def _stopped(self, g: Generator) -> str | None:
        return None if g.name in self.running else g.name

    def _flags(self, g: Generator, entry: Entry) -> tuple[Generator, dict[str, Any]] | None:
        """Return the generator with what a record measures elsewhere, and the flags that say so."""
        remote = entry.remote_buses(g.bus)
        if len({*remote.values(), g.remote_bus} - {None}) > 1:
            return self._report.lacks(
                f"{entry.model} on a second remote bus", entry.record, self._stopped(g)
            )
        if missing := set(remote.values()) - self._buses:
            raise entry.record.error(
                f"{entry.model} measures bus {missing.pop()}, which is not in service."
            )
        g, flags = replace(g, remote_bus=next(iter(remote.values()), g.remote_bus)), {}
        if (branch := entry.branch()) is not None:
            near, far = abs(branch[0]), abs(branch[1])
            if (circuit := self._branches.get((near, far, branch[2].upper()))) is None:
                what = "these name a branch that is not in service, and measure their own output"
                self._report.note(what, entry.record, g.name)
            else:
                g = replace(g, metered_branch=f"branch_{near}_{far}_{circuit}")
                flags["branch"] = 1 if branch[0] > 0 else -1
        return g, flags | dict.fromkeys(remote, True)

    def _idle(self, head: Entry, slot: str, parts: dict[str, Any]) -> str | None:
        """Return why a control can have no effect, if that is so."""
        forms = head.layout.kind.role == "forming"
        if head.model == "GENCLS" and (slot == "exciter" or head.values["H"] == 0):
            return "these have no effect on their GENCLS"
        if slot == "control" and forms:
            return "these have no effect on their grid-forming converter"
        if slot in _NEEDS and _NEEDS[slot] not in parts and not forms:
            return f"these have no {_NEEDS[slot]} to act through"
        if slot in _OF_TURBINE and not getattr(parts.get("control"), "_drives_turbine", False):
            return "these have no REECA1 to act through"
        return None

    def _controls(
        self, g: Generator, head: Entry, entries: dict[str, Entry]
    ) -> tuple[Generator, dict]:
        parts: dict[str, Any] = {}
        for slot in CONTROLS[head.layout.slot]:
            if (entry := entries.pop(slot, None)) is None:
                continue
            if why := self._idle(head, slot, parts):
                self._report.note(why, entry.record, g.name)
            elif found := self._flags(g, entry):
                g, parts[slot] = found[0], entry.make(entry.layout.kind, **found[1])
        if head.layout.slot == "machine" and (entry := entries.pop("compensator", None)):
            if "exciter" not in parts:
                self._report.note("these have no exciter to act through", entry.record, g.name)
            elif not {"RC", "XC"} <= {field.name for field in fields(parts["exciter"])}:
                self._report.lacks(
                    f"{entry.model} on an exciter of your own", entry.record, self._stopped(g)
                )
            else:
                parts["exciter"] = replace(parts["exciter"], **entry.values)
        for entry in entries.values():
            raise entry.record.error(
                f"{entry.model} cannot control {g.name}, a {head.model}. Remove it."
            )
        return g, parts

    def _step_up(self, g: Generator, head: Entry, source: SourceImpedance) -> dict[str, Any]:
        if not (source.rt or source.xt):
            return {}
        ideal = head.model == "GENCLS" and head.values["H"] == 0 and source.ratio != 1
        if head.layout.slot == "generator" or ideal or source.rt < 0 or source.xt <= 0:
            raise head.record.error(
                f"this {head.model} cannot take the step-up transformer (RT, XT) in the .raw "
                f"record of {g.name}. Model it as a separate transformer in the network."
            )
        return {"transformer": d.StepUp(source.rt, source.xt, source.ratio)}

    def _modelled(self, g: Generator, entries: dict[str, Entry]) -> Generator:
        if (head := entries.pop("machine", None)) is None:
            for entry in entries.values():
                self._report.note("these have no machine to control", entry.record, g.name)
            return g
        source, model = g.source or SourceImpedance(), None
        g, flags = self._flags(g, head) or (g, {})
        g, parts = self._controls(g, head, entries)
        parts |= self._step_up(g, head, source)
        if head.layout.slot == "generator":
            model: Any = head.head(source, **flags)
        elif head.layout.slot == "converter":
            model = d.ConverterPlant(converter=head.head(source, **flags), **parts)
            if getattr(model.converter, "x", 0) >= _PLACEHOLDER and g.name in self.running:
                what = "these use a ZX of 1 pu or more, which looks like a placeholder"
                self._report.note(what, head.record, g.name)
        elif isinstance(model := head.machine(source), dict):
            model = d.SynchronousGenerator(**model, **parts)
        if (
            abs(g.p) * self._base_power > _OVERLOAD * g.rating
            and head.values.get("H")
            and g.name in self.running
        ):
            what = "these give over five times their MBASE, so their values may be on another base"
            self._report.note(what, head.record, g.name)
        x2 = head.values.get("x2")
        if (
            x2
            and source.x is not None
            and abs(source.x - x2) > 1e-3 * x2
            and g.name in self.running
        ):
            what = "these differ in X'' from ZX of the .raw file, and keep X''"
            self._report.note(what, head.record, g.name)
        return replace(g, model=model)

    def modelled(self, g: Generator, entries: dict[str, Entry]) -> Generator:
        """Return the generator with its model. One out of service may have records that are bad."""
        try:
            return self._modelled(g, dict(entries)) if entries else g
        except ValueError:
            if g.name in self.running:
                raise
            record = next(iter(entries.values())).record
            self._report.note("these units are out of service, and get no model", record, g.name)
            return g
