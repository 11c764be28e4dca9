"""A case as users have it: its records, and the way from them to a system."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from ._plants import PlantKind, plant_records
from .assembly import Options, System, build_system
from .case import CaseRecords
from .flow import settled_regulators, supported, topology_of

LoadKind: TypeAlias = Literal["impedance", "current", "power"] | float

_CHOICES = {
    "low_voltage": ("impedance", "psse"),
    "lines": ("static", "dynamic"),
    "unmodelled": ("error", "load"),
    "unsupported": ("error", "drop"),
    "limits": ("error", "widen"),
}


@dataclass(frozen=True, repr=False)
class Case(CaseRecords):
    """A network and its equipment, in the order given and with those out of service included.

    Attributes:
        branches: Lines and transformers.
        units: Equipment that is none of the other kinds, such as a DC link.
        relays: Those of a `.dyr` file. They act in every run of the system that is built.
        base_power: The system base, MVA.
        frequency: The nominal frequency, Hz.
        initial_frequency: That of the steady state, Hz, if it is not the nominal one.
        sharing: The units that regulate from one bus share its reactive power, and on a slack bus
            its active power, by `"rating"`, or by `"dispatch"` as in PSS/E: in proportion to `|p|`.
        unsupported: Equipment of the source file that is in service and has no model here.
        unsupported_models: Likewise for the records of a `.dyr` file, by name and count.
    """

    def build(
        self,
        *,
        loads: LoadKind | tuple[LoadKind, LoadKind] = "impedance",
        lines: Literal["static", "dynamic"] = "static",
        unmodelled: Literal["error", "load"] = "error",
        unsupported: Literal["error", "drop"] = "error",
        limits: Literal["error", "widen"] = "error",
        reactive_limits: bool = False,
        low_voltage: Literal["impedance", "psse"] = "impedance",
        taps: bool = False,
        switched_shunts: bool = False,
    ) -> System:
        """Return the `System` of everything in service, having checked that it can start at rest.

        Args:
            loads: What each load without a model holds constant after the power flow, or the
                exponent of its voltage. A pair gives that of active and of reactive power.
            lines: With `"dynamic"`, line currents and the voltages of charged buses are states.
            unmodelled: With `"load"`, a generator without a model is a negative load, and a
                `Unit` without one keeps the admittances that the power flow gives it.
            unsupported: With `"drop"`, what `self.unsupported` and `self.unsupported_models` name
                is left out.
            limits: With `"widen"`, a limit that a unit would start outside is moved to where it
                starts, in every run. A warning names those of the case as it stands.
            reactive_limits: Whether a generator that the power flow takes to a reactive limit is
                built with that `q` in place of its `v_set`.
            low_voltage: With `"impedance"`, a load behaves as a constant impedance below 0.5 pu
                for current and 0.7 pu for power. With `"psse"` it follows PSS/E's curves.
            taps: With `switched_shunts`, as in `power_flow`. They stay fixed in a run.
        """
        options = Options(
            loads, lines, unmodelled, unsupported, limits, reactive_limits, low_voltage
        )
        for name, choices in _CHOICES.items():
            if (given := getattr(options, name)) not in choices:
                raise ValueError(
                    f"`{name}` is {given!r}, but must be {' or '.join(map(repr, choices))}."
                )
        return build_system(self._regulated(taps, switched_shunts, reactive_limits)[0], options)

    def add_plant(
        self,
        kind: PlantKind,
        bus: int,
        mw: float,
        *,
        output: float | None = None,
        number: int | None = None,
        id: str | None = None,
    ) -> "Case":
        """Return a copy with a converter plant that has typical values. They are no real plant's.

        The plant is one generator on a new bus, behind one transformer of 0.12 pu that stands for
        its collector system too. It is rated for a power factor of 0.9, and starts at unity. Its
        REPCA1 regulates the voltage at `bus`. The slack bus gives way to it, unless you first
        lower other units with `shift_generation`.

        Args:
            kind: `"solar"` (REGCA1, REECA1), `"wind"` (those and WTDTA1) or `"storage"` (REGCA1,
                REECC1).
            bus: The number of the bus that it connects to.
            mw: Its capacity.
            output: What it gives at the start, MW: its capacity, and nothing for storage.
            number: That of the new bus; by default, one more than the highest.
            id: The generator's: `"PV"`, `"WT"` or `"ES"` by default, so `"gen_*_PV"` names it.
        """
        return self.add(*plant_records(self, kind, bus, mw, output, number, id))

    def _regulated(self, taps: bool, shunts: bool, limits: bool) -> tuple["Case", dict[str, float]]:
        """Return the case once its taps or its shunts have settled, and their new values."""
        if not (taps or shunts):
            return self, {}
        if self._is_traced():
            raise ValueError(
                "Taps and shunts move in steps, which have no derivative. Settle them first, with "
                "`case.set(jg.power_flow(case, taps=True).adjusted)`."
            )
        grid = supported(self, "drop")
        moved = settled_regulators(grid, topology_of(grid, self.sharing), taps, shunts, limits)
        return self.set(moved), moved
