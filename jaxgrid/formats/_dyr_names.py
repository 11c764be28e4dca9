"""The other names and forms under which `.dyr` files give a model."""

import re
from collections.abc import Mapping

from ._dyr_layouts import RecordLayout
from ._dyr_records import DyrRecord
from ._fields import Fields

SCOPES = {"BL": "bus", "OW": "owner", "ZN": "zone", "AR": "area", "AL": "all"}
# By model, the numbers between its name and its values in a USRLOD record.
USER_LOADS = {
    "ACMTBLU1": (12, 1, 0, 35, 9, 29, 16),
    "CMLDBLU1": (12, 1, 0, 132, 27, 146, 48),
    "CMLDBLU2": (12, 1, 2, 133, 27, 146, 48, 0, 0),
}

_ALIASES = {"REPCTA1": "REPCA1", "REPCTAU1": "REPCA1", "GENTPJ": "GENTPJ1", "GENTPF": "GENTPJ1"}
_SCOPED = re.compile(r"(\w{4})(BL|OW|ZN|AR|AL)(U\d)?")


def _known_as(name: str, layouts: Mapping[str, RecordLayout]) -> tuple[str, str] | None:
    """Return a model's own name and its scope. Revision 33 has REGCAU1 for REGCA1, and so on."""
    if (scoped := _SCOPED.fullmatch(name)) and (
        own := f"{scoped[1]}BL{scoped[3] or ''}"
    ) in layouts:
        return own, SCOPES[scoped[2]]
    names = name, _ALIASES.get(name, name), re.sub(r"U(\d)$", r"\1", name), name.removesuffix("U1")
    return next(((own, "bus") for own in names if own in layouts), None)


def _inserted(record: DyrRecord, place: int, text: str) -> DyrRecord:
    cell = Fields(record.first.path, record.first.line, [text]), 0
    return record._replace(cells=[*record.cells[:place], cell, *record.cells[place:]])


def as_built_in(record: DyrRecord, layouts: Mapping[str, RecordLayout]) -> DyrRecord:
    """Return a known model's record as `bus 'MODEL' id values`, and any other as it is."""
    user = record.model in ("USRMDL", "USRLOD")
    if (found := _known_as(record.text(3).upper() if user else record.model, layouts)) is None:
        return record
    cells, layout = record.cells, layouts[found[0]]
    if user:
        first = 10 + (record.model == "USRLOD")
        if len(cells) < first:
            raise record.error(
                f"a {record.model} needs {first - 4} numbers after {record.text(3)}."
            )
        counts = record.integer(6, "NI"), record.integer(7, "NC")
        if sum(counts) != len(cells) - first:
            raise record.error(
                f"this {record.text(3)} announces {counts[0]} integers and {counts[1]} other "
                f"values, but has {len(cells) - first} in all. Look for a missing value or '/'."
            )
        cells = [*cells[:3], *cells[first + counts[0] * (found[0] == "CMLDBLU2") :]]
    record = DyrRecord(cells, *found)
    if layout.slot == "hvdc":  # It has a name, and no id.
        return _inserted(record, 2, "1")
    if found[0] == "REGFMA1" and len(cells) == 2 + len(layout.names):  # An early form lacks QVFlag.
        return _inserted(record, 4, "0")
    return record
