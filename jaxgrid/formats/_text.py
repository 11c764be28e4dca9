"""Text files as people, Windows and spreadsheets save them."""

import codecs
from pathlib import Path

MAX_BYTES = 2**29

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_BINARY = {
    b"PK\x03\x04": "a workbook or a zip",
    b"\xd0\xcf\x11\xe0": "a workbook",
    b"\x1f\x8b": "gzip",
}


def check_size(path: Path) -> None:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ValueError(
            f"{path} has {size / 2**20:.0f} MB, and the limit is {MAX_BYTES // 2**20}. Split it."
        )


def read_text(path: Path) -> str:
    """Return a file's text with plain line ends, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    check_size(path)
    data = path.read_bytes()
    for magic, kind in _BINARY.items():
        if data.startswith(magic):
            raise ValueError(f"{path} is {kind} file. Unpack it, or save it as text, such as CSV.")
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"{path}, line {line}: this is not text. Save the file as plain text.")
    return text
