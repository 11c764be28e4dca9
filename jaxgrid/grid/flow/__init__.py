"""The AC power flow, from a case's records to its operating point."""

from ._dispatch import supported, within_limits
from ._network import Control, Network, Topology, column, inputs_of, topology_of
from ._newton import solve_power_flow
from ._regulation import settled_regulators
from ._result import PowerFlow, Solved, Verdict
from ._stored import warn_of_odd_voltages
from ._tables import source_impedance

__all__ = [
    "Control",
    "Network",
    "PowerFlow",
    "Solved",
    "Topology",
    "Verdict",
    "column",
    "inputs_of",
    "settled_regulators",
    "solve_power_flow",
    "source_impedance",
    "supported",
    "topology_of",
    "warn_of_odd_voltages",
    "within_limits",
]
