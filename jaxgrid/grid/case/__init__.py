"""A grid as named records, checked and edited on the host."""

from ._admittances import admittance_matrix, two_port
from ._case import CaseRecords
from ._checks import RecordError, check_records, check_slacks
from ._in_service import InService, in_service, is_star_point, island_labels, regulated_bus
from ._records import (
    Branch,
    Bus,
    Generator,
    Line,
    Load,
    Shunt,
    Terminal,
    ThreeWindingTransformer,
    Transformer,
    Unit,
    Winding,
    buses_of,
)
from ._relays import GeneratorRelay, LoadRelay, covering, keys_for
from ._settings import Converter, DCLine, Regulation, SourceImpedance

__all__ = [
    "Branch",
    "Bus",
    "CaseRecords",
    "Converter",
    "DCLine",
    "Generator",
    "GeneratorRelay",
    "InService",
    "Line",
    "Load",
    "LoadRelay",
    "RecordError",
    "Regulation",
    "Shunt",
    "SourceImpedance",
    "Terminal",
    "ThreeWindingTransformer",
    "Transformer",
    "Unit",
    "Winding",
    "admittance_matrix",
    "buses_of",
    "check_records",
    "check_slacks",
    "covering",
    "in_service",
    "is_star_point",
    "island_labels",
    "keys_for",
    "regulated_bus",
    "two_port",
]
