"""MATPOWER case files. Their tables are read, and their conversions of units evaluated."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..grid.case import Generator, Line, Load, Shunt, Transformer
from ._draft import Draft
from ._fields import Fields, error_at
from ._matlab import NotUnderstoodError, Workspace
from ._text import read_text

_STRING_OR_COMMENT = re.compile(r"""'[^']*'|"[^"]*"|[%#].*|(?<=\.\.\.).*""")
_FUNCTION = re.compile(r"\s*function\s+\[?\s*(\w+)\s*\]?\s*=")
_ASSIGNMENT = re.compile(r"\s*([\w.]+)\s*=\s*")
_FIELD = re.compile(r"(\w+\.|)(baseMVA|bus|gen|branch|dcline)")
_PLAIN = re.compile(r"[^*/^(]*")
_LITERAL = re.compile(r"''|[-+]?[\d.]+([ed][-+]?\d+)?|true|false|inf|nan", re.IGNORECASE)
_RETURN = re.compile(r"\s*return\s*(;|$)")
_HARMLESS = re.compile(
    r"\s*(function\b.*|(end|define_constants)\b|\[[\w\s,]*\]\s*=\s*idx_\w+|)\s*(;|$)"
)
_CLOSING = {"[": "]", "{": "}"}
_FEWEST_COLUMNS = {"baseMVA": 1, "bus": 10, "gen": 8, "branch": 11}


def _code(texts: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the lines with continuations joined, comments removed and strings emptied."""
    depth, pieces = 0, []
    for number, text in enumerate(texts, 1):
        depth += text.strip() == "%{"
        code = _STRING_OR_COMMENT.sub(lambda m: "''" * (m[0][:1] in ("'", '"')), text)
        pieces.append("" if depth else code.removesuffix("..."))
        if depth or not code.endswith("..."):
            yield number + 1 - len(pieces), " ".join(pieces)
            pieces = []
        depth -= depth > 0 and text.strip() == "%}"


def _statement(workspace: Workspace, code: str, path: Path, number: int) -> None:
    """Evaluate an assignment to a number, or to columns of a table."""
    if match := _ASSIGNMENT.match(code):
        text = code[match.end() :].strip()
        value = text if _LITERAL.fullmatch(text) else workspace.number(text)
        workspace.tables[match[1]] = [Fields(path, number, [value])]
    else:
        workspace.change_columns(code)


def _rows(workspace: Workspace, code: str, path: Path, number: int) -> Iterator[Fields]:
    """Yield the rows on one line of a table, with values such as `12/sqrt(3)` worked out."""
    for row in code.replace(",", " ").split(";"):
        cells = row.split()
        if not _PLAIN.fullmatch(row):
            for i, cell in enumerate(cells):
                with suppress(NotUnderstoodError):  # The cell is refused if it is ever read.
                    cells[i] = workspace.number(cell)
        if cells:
            yield Fields(path, number, cells)


def _assigned(path: Path, texts: list[str]) -> dict[str, list[Fields]]:
    """Return the rows of the case's tables, by their names within it."""
    workspace, owner, name, closing = Workspace({}), None, "", ""
    for number, code in _code(texts):
        position = 0
        if match := _FUNCTION.match(code):
            owner = f"{match[1]}." if owner is None else owner
        while position < len(code) and (closing or not _RETURN.match(code, position)):
            if closing:
                end = code.find(closing, position)
                rows = code[position : len(code) if end < 0 else end]
                workspace.tables[name] += _rows(workspace, rows, path, number)
                position, closing = (len(code), closing) if end < 0 else (end + 1, "")
                continue
            if match := _HARMLESS.match(code, position):
                position = match.end()
                continue
            statement = code[position:].partition(";")[0]
            target = _ASSIGNMENT.match(statement)
            try:
                if target and (field := _FIELD.fullmatch(target[1])):
                    owner = field[1] if owner is None else owner
                    if field[1] not in ("", owner):
                        raise NotUnderstoodError
                if target and (closing := _CLOSING.get(statement[target.end() :][:1], "")):
                    name, position = target[1], position + target.end() + 1
                    workspace.tables[name] = []
                else:
                    _statement(workspace, statement, path, number)
                    position += len(statement)
            except NotUnderstoodError:
                raise error_at(
                    path,
                    number,
                    f"{code.strip()[:60]!r} is code, which may change the tables and is not run. "
                    "In MATPOWER, write the result out with savecase('plain.m', loadcase(...)).",
                ) from None
        if position < len(code):  # It returns here.
            break
    owner = owner or ""
    if closing:
        problem = f"the file ends inside the table {name.removeprefix(owner)!r}."
        raise error_at(path, len(texts), f"{problem} If cut short, copy it again.")
    return {k.removeprefix(owner): v for k, v in workspace.tables.items() if k.startswith(owner)}


def _tables(path: Path, encoding: str | None) -> dict[str, list[Fields]]:
    texts = read_text(path, encoding).removesuffix("\n").split("\n")
    tables = _assigned(path, texts)
    for key in [key for key in _FEWEST_COLUMNS if key not in tables][:1]:
        problem = f"the file ends with no {key!r}. If cut short, copy it again."
        raise error_at(path, len(texts), problem)
    for key, fewest in _FEWEST_COLUMNS.items():
        widths = Counter(len(row.cells) for row in tables[key]).most_common(1)
        for row in tables[key]:
            if len(row.cells) != (needed := max(widths[0][0], fewest)):
                raise row.error(f"this row of {key!r} has {len(row.cells)} values, not {needed}.")
    if not tables["baseMVA"]:
        raise error_at(path, 1, "baseMVA is empty.")
    return tables


def read_matpower(path: Path, encoding: str | None) -> Draft:
    tables = _tables(path, encoding)
    base = tables["baseMVA"][0].positive(0, "baseMVA")
    draft, seen = Draft(path, base, 60.0), Counter()

    def next_id(*buses: int) -> str:
        seen[buses] += 1
        return str(seen[buses])

    for f in tables["bus"]:
        bus = draft.add_bus(
            f,
            f.integer(1, "the bus type", allowed=range(1, 5)),
            voltage=f.positive(7, "Vm", 1),
            angle=math.radians(f.real(8, "Va")),
            base_kv=f.real(9, "baseKV"),
            area=(area := round(f.real(6, "area", 1))),
            zone=(zone := round(f.real(10, "zone", 1))),
        )
        p, q, g, b = (f.real(i, name) / base for i, name in enumerate(("Pd", "Qd", "Gs", "Bs"), 2))
        if p or q:
            draft.add("loads", Load(bus, p=p, q=q, area=area, zone=zone), f)
        if g or b:
            draft.add("shunts", Shunt(bus, g=g, b=b), f)
    for f in tables["gen"]:
        bus = draft.bus(f, 0).number
        generator = Generator(
            bus,
            rating=f.positive(6, "mBase", base),
            p=f.real(1, "Pg") / base,
            q=f.real(2, "Qg") / base,
            v_set=None if draft.bus_types.get(bus) == 1 else f.positive(5, "Vg", 1),
            q_min=f.limit(4, "Qmin") / base,
            q_max=f.limit(3, "Qmax") / base,
            p_min=f.limit(9, "Pmin", -math.inf) / base,
            p_max=f.limit(8, "Pmax", math.inf) / base,
            id=next_id(bus),
            in_service=f.real(7, "the status") > 0,
        )
        draft.add("generators", generator, f)
    for f in tables["branch"]:
        ends = draft.bus(f, 0).number, draft.bus(f, 1).number
        r, x, b = (f.real(i, name) for i, name in enumerate("rxb", 2))
        shared = {"circuit": next_id(*ends), "in_service": f.status(10, "the status")}
        shared["ratings"] = tuple(f.limit(i, "a rating", 0) for i in (5, 6, 7))
        if f.real(8, "ratio") or f.real(9, "angle"):
            ratio, shift = f.positive(8, "ratio", 1), math.radians(f.real(9, "angle"))
            branch = Transformer(*ends, r=r, x=x, b=b, ratio=ratio, shift=shift, **shared)
        else:
            branch = Line(*ends, r=r, x=x, b=b, **shared)
        draft.add("branches", branch, f)
    for f in tables.get("dcline", []):
        if f.real(2, "the status"):
            draft.lacks(f"the HVDC line from bus {f.text(0)} to bus {f.text(1)}", f)
    return draft
