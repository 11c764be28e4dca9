"""The text of a file."""

import json
from pathlib import Path

MAX_BYTES = 2**29

_BINARY = {
    b"PK\x03\x04": "a workbook or a zip",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "gzip",
}


def read_bytes(path: Path) -> bytes:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ValueError(
            f"{path} has {size / 2**20:.0f} MB, and the limit is {MAX_BYTES // 2**20}. Split it."
        )
    return path.read_bytes()


def decoded(path: Path, data: bytes, encoding: str | None) -> tuple[str, str]:
    """Return the text without its byte-order mark, and its encoding: Unicode's or Windows-1252."""
    from bs4.dammit import UnicodeDammit

    if not data:  # The library would log that it could not be decoded.
        return "", "utf-8"
    if encoding is None:
        found = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252", "latin1"])
        return found.unicode_markup or "", found.original_encoding or "utf-8"
    try:
        return data.decode(encoding).removeprefix("\ufeff"), encoding
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read with `encoding={encoding!r}`: {error}.") from None


def read_text(path: Path, encoding: str | None, data: bytes | None = None) -> str:
    """Return a file's text, or that of some `data` in it, with plain line ends."""
    data = read_bytes(path) if data is None else data
    for magic, kind in _BINARY.items():
        if data.startswith(magic):
            raise ValueError(f"{path} is {kind} file. Unpack it, or save it as text, such as CSV.")
    text = decoded(path, data, encoding)[0]
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(
            f"{path}, line {line}: this is not text. Save the file as plain text, or name its "
            "`encoding=`."
        )
    return text
