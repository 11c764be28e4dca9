"""A MkDocs hook that lists each PSS/E model with its record, as its class declares them."""

from typing import Any

from jaxgrid.devices import psse


def _entry(kind: Any) -> str:
    lacks = "".join(f" It is not supported {form}." for form in kind.unsupported)
    return (
        f"::: {kind.__module__}.{kind.__name__}\n    options:\n      show_root_full_path: false\n"
        f"      members: false\n\n"
        f"Its slot is `{kind.slot}`, and its record is `{kind.record}`.{lacks}"
    )


def on_page_markdown(markdown: str, **_: Any) -> str:
    entries = (_entry(getattr(psse, name)) for name in psse.__all__)
    return markdown.replace("<!-- each model -->", "\n\n".join(entries))
