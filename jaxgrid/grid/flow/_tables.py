"""A solved power flow in MW, Mvar and degrees, and the fault level of its buses."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csc_array, diags_array
from scipy.sparse.linalg import spsolve

from ...common import unknown
from ...devices import IdealSource, SynchronousGenerator
from ..case import CaseRecords, Generator, admittance_matrix, two_port

if TYPE_CHECKING:
    import pandas as pd

_TINY = 1e-9  # pu


def _frame(index: str, rows: Mapping[str, Mapping[str, Any]], columns: str) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame([*rows.values()], pd.Index([*rows], name=index), pd.Index(columns.split()))


def source_impedance(g: Generator) -> complex | None:
    """Return what a generator is behind in a fault, pu of its rating; `None` for a converter."""
    model: Any = g.model
    if isinstance(model, IdealSource):
        return complex(float(model.r), float(model.x))
    if isinstance(model, SynchronousGenerator):
        machine: Any = model.machine
        step_up: Any = model.transformer
        for name in (x for x in ("x2", "xd2", "xd1") if hasattr(machine, x)):
            z = complex(getattr(machine, "r", 0), getattr(machine, name))
            return z if step_up is None else (z + complex(step_up.r, step_up.x)) * step_up.ratio**2
    elif model is not None:
        return None
    if g.source is None or g.source.x is None:
        raise ValueError(
            f"{g.name!r} has no machine model and no ZX, so its fault current is unknown. Read a "
            ".dyr file with the network, or give the generator a `model`."
        )
    return complex(g.source.r + g.source.rt, g.source.x + g.source.xt)


class Tables:
    """Take a case, with the complex voltage of each bus and power of each generator by name."""

    def __init__(
        self, case: CaseRecords, voltages: Mapping[str, complex], powers: Mapping[str, complex]
    ) -> None:
        self.grid, self.base = case._in_service().for_flow(), case.base_power
        self.voltage = {bus.number: voltages[bus.name] for bus in self.grid.buses}
        self.power = {name: s * self.base for name, s in powers.items()}

    def buses(self) -> "pd.DataFrame":
        given, drawn = ({bus: 0j for bus in self.voltage} for _ in range(2))
        for g in self.grid.generators:
            given[g.bus] += self.power[g.name]
        for d in self.grid.loads:
            parts = [(d.p_impedance, d.q_impedance), (d.p_current, d.q_current), (d.p, d.q)]
            drawn[d.bus] += self.base * np.polyval(np.dot(parts, [1, 1j]), abs(self.voltage[d.bus]))
        rows: Any = {}
        for bus in self.grid.buses:
            v, g, d = self.voltage[bus.number], given[bus.number], drawn[bus.number]
            place = bus.label, bus.base_kv, bus.area, bus.zone
            rows[bus.name] = *place, abs(v), np.angle(v, deg=True), g.real, g.imag, d.real, d.imag
        powers = "generation_mw generation_mvar load_mw load_mvar"
        return _frame("bus", rows, f"label base_kv area zone voltage degrees {powers}")

    def generators(self) -> "pd.DataFrame":
        rows: Any = {}
        for g in self.grid.generators:
            s, limits = (
                self.power[g.name],
                self.base * np.array([g.p_min, g.p_max, g.q_min, g.q_max]),
            )
            rows[g.name] = s.real, s.imag, abs(self.voltage[g.bus]), g.rating, *limits
        return _frame("generator", rows, "mw mvar voltage mva min_mw max_mw min_mvar max_mvar")

    def branches(self, rating: int) -> "pd.DataFrame":
        if rating not in range(12):
            raise ValueError(f"`rating` is {rating!r}. Give 0 for RATEA, 1 for RATEB, and so on.")
        rows: Any = {}
        for b in self.grid.branches:
            v = np.array([self.voltage[b.from_bus], self.voltage[b.to_bus]])
            near, far = self.base * v * (np.reshape(two_port(b), (2, 2)) @ v).conj()
            most = (b.ratings[rating] if rating < len(b.ratings) else 0) or np.nan
            loading = 100 * max(abs(near), abs(far)) / most
            rows[b.name] = (
                near.real,
                near.imag,
                far.real,
                far.imag,
                (near + far).real,
                most,
                loading,
            )
        table = _frame("branch", rows, "from_mw from_mvar to_mw to_mvar loss_mw rating_mva loading")
        return table.sort_values("loading", ascending=False, kind="stable")

    def fault_level(self, name: str) -> float:
        names, at = (
            [bus.name for bus in self.grid.buses],
            {n: i for i, n in enumerate(self.voltage)},
        )
        if name not in names:
            raise unknown(str(name), names, "bus in service")
        grounded = np.full(len(at), _TINY, complex)
        for g in (g for g in self.grid.generators if "." not in g.name):
            if (z := source_impedance(g)) is not None:
                grounded[at[g.bus]] += g.rating / self.base / (z or _TINY)
        matrix = admittance_matrix(self.grid.branches, at, series=True) + diags_array(grounded)
        current = np.array(names) == name
        return float(
            self.base / abs(np.asarray(spsolve(csc_array(matrix), current + 0j))[current][0])
        )
