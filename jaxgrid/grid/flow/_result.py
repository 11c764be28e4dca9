"""A solved power flow, and the reason why there is none."""

from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float, Int

from ...common import StartError, Text, check_positive, is_known
from ...compiling import returned
from ._network import Topology
from ._tables import Tables

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = 3


@returned
class Solved(NamedTuple):
    """The bus voltages and the generators' powers, as in `PowerFlow`."""

    magnitude: Float[Array, " buses"]
    angle: Float[Array, " buses"]
    p: Float[Array, " generators"]
    q: Float[Array, " generators"]


@returned
class Verdict(NamedTuple):
    """Whether a power flow succeeded, and the evidence if not.

    Attributes:
        converged: Whether it reached a solution, and not the low-voltage one.
        low: The least voltage that shows the solution to be the low-voltage one, or infinity.
        due: The reactive power that each generator's share would give it, were it holding.
    """

    ok: Bool[Array, ""]
    converged: Bool[Array, ""]
    agreed: Bool[Array, ""]
    worst_bus: Int[Array, ""]
    mismatch: Float[Array, ""]
    dissenter: Int[Array, ""]
    due: Float[Array, " generators"]
    low: Float[Array, ""]

    def explain(self, topology: Topology) -> ValueError:
        if not self.agreed:
            name, bus = topology.generators[self.dissenter][0], topology.regulated[self.dissenter]
            units = f"{name.rpartition('_')[0]}_*"
            return StartError(
                f"The units that regulate {topology.buses[bus]!r} have different voltage "
                f"set-points. Give them one `v_set`, as in system.set({{'{units}.v_set': 1.02}})."
            )
        if np.isfinite(self.low):
            return StartError(
                f"The power flow reached only the low-voltage solution, with "
                f"{topology.buses[self.worst_bus]!r} at {self.low:.3f} pu. Give the buses better "
                "starting voltages, or build the case anew after a large change of a phase shift."
            )
        return StartError(
            f"The power flow did not converge: at best, {self.mismatch:.3g} pu was unbalanced "
            f"at {topology.buses[self.worst_bus]!r}. Check that the network can carry the "
            "dispatch and the loads (in pu, not MW), or give the buses better starting voltages."
        )


class PowerFlow(eqx.Module):
    """A solved power flow, per unit on the system base.

    Attributes:
        buses: The names of the buses, in the case's order and then any star points.
        generators: The names of the generators in service, in the case's order.
        magnitude: The magnitude of each bus voltage; zero if the bus is out of service.
        angle: The angle of each bus voltage, rad.
        p: Each generator's active power.
        q: Each generator's reactive power.
        ok: Whether it converged to a solution other than the low-voltage one.
        adjusted: The new values of the taps and shunts that the power flow moved, by path, ready
            for `Case.set`.
    """

    buses: tuple[str, ...] = eqx.field(static=True)
    generators: tuple[str, ...] = eqx.field(static=True)
    magnitude: Float[Array, " buses"]
    angle: Float[Array, " buses"]
    p: Float[Array, " generators"]
    q: Float[Array, " generators"]
    ok: Bool[Array, ""]
    adjusted: dict[str, float] = eqx.field(default_factory=dict)

    @property
    def voltage(self) -> Complex[Array, " buses"]:
        """The complex bus voltages."""
        return self.magnitude * jnp.exp(1j * self.angle)

    def _tables(self) -> Tables:
        case: Any = vars(self).get("_case")
        if case is None or not is_known(self) or case._is_traced():
            raise ValueError(
                "This needs `jg.power_flow(case)` of a Case, outside `jit` and `grad`."
            )
        if not self.ok:
            raise ValueError("The power flow did not converge, so it has no tables.")
        outputs = np.asarray(self.p) + 1j * np.asarray(self.q)
        voltages = np.asarray(self.magnitude) * np.exp(1j * np.asarray(self.angle))
        return Tables(
            case,
            dict(zip(self.buses, voltages, strict=True)),
            dict(zip(self.generators, outputs, strict=True)),
        )

    def bus_table(self) -> "pd.DataFrame":
        """Return each bus in service, with its voltage, its generation and its load."""
        return self._tables().buses()

    def generator_table(self) -> "pd.DataFrame":
        """Return each generator in service, with its output and its limits in MW and Mvar."""
        return self._tables().generators()

    def branch_table(self, rating: int = 0) -> "pd.DataFrame":
        """Return each branch's flows and its `loading`, with the most loaded first.

        The loading is the larger MVA of the two ends, in percent of the branch's rating. Pass
        `rating=0` for RATEA, 1 for RATEB, and so on. It is NaN for a branch that has no such
        rating.
        """
        return self._tables().branches(rating)

    def short_circuit_mva(self, bus: str) -> float:
        """Return the three-phase fault level of a bus at 1 pu, MVA.

        Machines are represented by their subtransient reactance, or by ZX of their `.raw` record if
        they have no model. Converters, loads, shunts and line charging are left out.
        """
        return self._tables().fault_level(bus)

    def short_circuit_ratio(self, bus: str, mw: float) -> float:
        """Return `short_circuit_mva` divided by the capacity `mw` of a plant at the bus."""
        check_positive(mw=mw)
        return self.short_circuit_mva(bus) / mw

    def summary(self) -> str:
        """Return a few lines on the generation, the extreme voltages and the largest units."""
        return Text(_summary(self))

    def __repr__(self) -> str:
        size = f"PowerFlow({len(self.buses)} buses, {len(self.generators)} generators"
        if not is_known(self) or np.ndim(self.ok):
            return size + ")"
        if not self.ok:
            return size + ", not converged)"
        v = np.where(self.magnitude > 0, self.magnitude, np.nan)
        low, high = (
            f"{v[i]:.4f} pu at {self.buses[i]}" for i in (np.nanargmin(v), np.nanargmax(v))
        )
        return f"{size} give {np.sum(self.p):.4g} pu, voltages from {low} to {high})"


def _summary(flow: PowerFlow) -> str:
    if not is_known(flow) or np.ndim(flow.ok) or not flow.ok:
        return repr(flow)
    v, angle, p, q = map(np.asarray, (flow.magnitude, flow.angle, flow.p, flow.q))
    rising = np.flatnonzero(v > 0)[np.argsort(v[v > 0], kind="stable")]

    def listed(names: tuple[str, ...], values: np.ndarray, order: np.ndarray) -> str:
        return ", ".join(f"{names[i]} {values[i]:.4f}" for i in order[:_SHOWN])

    return "\n".join(
        [
            f"converged: {len(rising)} buses, {len(p)} generators",
            f"generation, pu: {p.sum():.4f} active, {q.sum():.4f} reactive",
            f"lowest voltages, pu: {listed(flow.buses, v, rising)}",
            f"highest voltages, pu: {listed(flow.buses, v, rising[::-1])}",
            f"angles, degrees: {np.degrees(angle[rising].min()):.2f} to "
            f"{np.degrees(angle[rising].max()):.2f}",
            f"largest units, pu: {listed(flow.generators, p, np.argsort(-p, kind='stable'))}",
        ]
    )
