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
        relays: The relays from a `.dyr` file. They act in every run of the system that is built.
        base_power: The system base, MVA.
        frequency: The nominal frequency, Hz.
        initial_frequency: The frequency of the initial steady state, Hz, if it is not the nominal
            one.
        sharing: How the regulating units on one bus share its reactive power and, on a slack bus,
            its active power: by `"rating"`, or by `"dispatch"`, which is in proportion to `|p|` as
            in PSS/E.
        unsupported: Equipment of the source file that is in service and has no model here.
        unsupported_models: The models in a `.dyr` file that jaxgrid lacks, by name and count.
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
        """Return the `System` of all equipment in service, and check its initial steady state.

        Args:
            loads: How loads without a model depend on voltage in a run: the quantity that they hold
                constant, or a voltage exponent. Give a pair to treat active and reactive power
                differently.
            lines: With `"dynamic"`, line currents and the voltages of buses with line charging are
                states.
            unmodelled: With `"load"`, a generator without a model is a negative load, and a
                `Unit` without one keeps the admittances that the power flow gives it.
            unsupported: With `"drop"`, the equipment listed in `self.unsupported` and
                `self.unsupported_models` is left out.
            limits: With `"widen"`, any limit that a unit's initial state violates is moved to that
                initial value, in every run. A warning lists the limits that this affects with the
                case's present values.
            reactive_limits: Whether a generator that the power flow takes to a reactive limit is
                built with `q` fixed at that limit, instead of regulating to its `v_set`.
            low_voltage: With `"impedance"`, a constant-current load behaves as a constant impedance
                below 0.5 pu, and a constant-power load does so below 0.7 pu. With `"psse"`, loads
                follow PSS/E's curves.
            taps: As in `power_flow`, and so is `switched_shunts`. Taps and shunts stay fixed during
                a run.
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
        """Return a copy with a new converter plant, whose values are typical, not a real plant's.

        The plant is one generator on a new bus, behind one transformer of 0.12 pu that also
        represents its collector system. It is rated for a power factor of 0.9, and starts at unity
        power factor. Its REPCA1 regulates the voltage at `bus`. The slack bus reduces its output to
        make room for the plant, unless you first lower other units with `shift_generation`.

        Args:
            kind: `"solar"` (REGCA1, REECA1), `"wind"` (those and WTDTA1) or `"storage"` (REGCA1,
                REECC1).
            bus: The number of the bus that it connects to.
            mw: The plant's capacity, MW.
            output: Its initial output, MW. The default is its capacity, or zero for storage.
            number: The number of the new bus; by default, one more than the highest.
            id: The generator's id: `"PV"`, `"WT"` or `"ES"` by default, so `"gen_*_PV"` names it.
        """
        return self.add(*plant_records(self, kind, bus, mw, output, number, id))

    def _regulated(self, taps: bool, shunts: bool, limits: bool) -> tuple["Case", dict[str, float]]:
        """Return the case once its taps or its shunts have settled, and their new values."""
        if not (taps or shunts):
            return self, {}
        if self._is_traced():
            raise ValueError(
                "Taps and shunts move in steps, which have no derivative. Fix their positions "
                "first, with `case.set(jg.power_flow(case, taps=True).adjusted)`."
            )
        grid = supported(self, "drop")
        moved = settled_regulators(grid, topology_of(grid, self.sharing), taps, shunts, limits)
        return self.set(moved), moved
