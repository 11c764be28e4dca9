"""COMTRADE records (IEEE C37.111), as primary values with NaN for each gap."""

import io
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from ._cells import CellError, Column
from ._table import Heading, Source
from ._text import read_bytes, read_text

# For each binary kind of data: the type of an analogue value, and the one that marks a gap.
_BINARY = {"BINARY": ("<i2", -(2**15)), "BINARY32": ("<i4", -(2**31)), "FLOAT32": ("<f4", np.nan)}
_ASCII_GAP, _NO_STAMP = 99999, 2**32 - 1
_SECTION = re.compile(rb"--- *file type: *(CFG|INF|HDR|DAT)([^\r\n]*?)---[ \t]*\r?\n", re.I)


def _parts(path: Path) -> tuple[bytes, bytes]:
    """Return the configuration and the data."""
    if path.suffix.lower() != ".cff":
        files = {p.suffix.lower(): p for p in path.parent.iterdir() if p.stem == path.stem}
        for suffix in {".cfg", ".dat"} - set(files):
            raise FileNotFoundError(f"{path.with_suffix(suffix)} is missing. COMTRADE needs it.")
        return read_bytes(files[".cfg"]), read_bytes(files[".dat"])
    _, *split = _SECTION.split(read_bytes(path), maxsplit=4)
    sections = {kind.upper(): body for kind, body in zip(split[::3], split[2::3], strict=True)}
    if not {b"CFG", b"DAT"} <= set(sections):
        raise ValueError(
            f"{path} lacks the line '--- file type: CFG ---', or the corresponding line for DAT."
        )
    return sections[b"CFG"], sections[b"DAT"]


def _ascii_rows(text: str, cfg: Any) -> np.ndarray:
    import pandas as pd

    width = 2 + cfg.analog_count + cfg.status_count
    table = pd.read_csv(io.StringIO(text), header=None, dtype=float, skipinitialspace=True)
    rows = table.to_numpy(copy=True)
    if rows.shape[1] < width or not np.isnan(rows[:, width:]).all():
        raise ValueError(f"its rows have {rows.shape[1]} values, but its channels need {width}")
    if cfg.rev_year != "1991":
        rows[:, 2:][rows[:, 2:] == _ASCII_GAP] = np.nan
    return rows


def _binary_rows(data: bytes, cfg: Any) -> np.ndarray:
    if cfg.ft.upper() not in _BINARY:
        raise ValueError(f"its type of data is {cfg.ft!r}, not ASCII or {' or '.join(_BINARY)}")
    kind, gap = _BINARY[cfg.ft.upper()]
    gap = -1 if cfg.rev_year == "1991" and kind == "<i2" else gap
    words = ("u1", (2 * -(-cfg.status_count // 16),))
    row = np.dtype([("head", "<u4", (2,)), ("analog", kind, (cfg.analog_count,)), ("bits", *words)])
    rows = np.frombuffer(data, row, len(data) // row.itemsize)
    status = np.unpackbits(rows["bits"], axis=1, count=cfg.status_count, bitorder="little")
    head, analog = rows["head"], rows["analog"]
    blanked = np.where(head == _NO_STAMP, np.nan, head), np.where(analog == gap, np.nan, analog)
    return np.hstack([*blanked, status], dtype=float)


def _times(rows: np.ndarray, cfg: Any) -> Column:
    rates, ends = np.array(cfg.sample_rates, float).T
    if not rates.all() or (cfg.timestamp_critical and np.isfinite(rows[:, 1]).all()):
        return rows[:, 1] * cfg.time_base * cfg.timemult
    number = rows[:, 0] + (rows[0, 0] == 0)
    starts, ends = np.append(1, ends[:-1]), np.append(ends[:-1], np.inf)
    return (np.clip(number[:, None] - starts, 0, ends - starts) / rates).sum(axis=1)


def read_comtrade(path: Path, stamped: bool, encoding: str | None) -> Source:
    import comtrade

    configuration, data = _parts(path)
    # The package needs a fraction of a second in each time stamp.
    text = re.sub(r"(?m)(,\s*\d+:\d+:\d+)\s*$", r"\1.0", read_text(path, encoding, configuration))
    cfg: Any = comtrade.Cfg(ignore_warnings=True)
    try:
        counts = re.findall(r"\d+", "".join(text.split("\n")[1:2]))
        if max(map(int, counts), default=0) > text.count("\n"):
            raise ValueError("it declares more channels than it has lines")
        cfg.read(text)
        if cfg.ft.upper() == "ASCII":
            rows = _ascii_rows(read_text(path, encoding, data), cfg)
        else:
            rows = _binary_rows(data, cfg)
        declared = cfg.sample_rates[-1][1]
    except (ValueError, IndexError, TypeError) as error:
        problem = str(error).strip().rstrip(".")
        raise ValueError(f"{path} is damaged, or is no COMTRADE record: {problem}.") from error
    if len(rows) < declared or declared < 1:
        raise ValueError(f"{path} ends after {len(rows)} of its {declared} samples. Copy it again.")
    if len(rows) > declared:
        warnings.warn(
            f"{path} declares {declared} samples, so the other {len(rows) - declared} are left "
            "out. To read them, raise the count after its sampling rate.",
            stacklevel=3,
        )
    rows = rows[:declared]

    def read(i: int) -> Column:
        if i >= cfg.analog_count:
            return rows[:, 2 + i]
        channel, ratio = cfg.analog_channels[i], 1.0
        if channel.pors.upper() == "S":
            if not (channel.primary > 0 and channel.secondary > 0):
                raise CellError(
                    0,
                    f"{channel.name!r} holds secondary values, but its ratio is "
                    f"{channel.primary:g} to {channel.secondary:g}. Correct that in the .cfg file",
                )
            ratio = channel.primary / channel.secondary
        return (channel.a * rows[:, 2 + i] + channel.b) * ratio

    headings = [Heading(c.name.strip(), c.uu.strip(), ()) for c in cfg.analog_channels]
    headings += [Heading(c.name.strip(), "status", ()) for c in cfg.status_channels]
    return Source(
        headings, read, lambda: _times(rows, cfg) if stamped else None, lambda i: f"sample {i + 1}"
    )
