"""Choosing dotted paths by pattern."""

import difflib
import re
from collections.abc import Collection, Iterable
from typing import TypeAlias

Patterns: TypeAlias = str | Iterable[str]


class UnknownNameError(ValueError, KeyError):
    """A name or pattern matches nothing."""

    __str__ = ValueError.__str__


def as_patterns(patterns: Patterns) -> tuple[str, ...]:
    """Return one pattern or several as a tuple."""
    found = tuple(patterns) if isinstance(patterns, Iterable) else ()
    found = (patterns,) if isinstance(patterns, str) else found
    if not found or not all(isinstance(pattern, str) for pattern in found):
        raise ValueError(f"Expected one or more names, such as 'gen_*.speed', not {patterns!r}.")
    return found


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def matches(pattern: str, names: Collection[str]) -> list[str]:
    """Return the names that fit. `*` and `?` stop at a dot, except for a final `*`."""
    if not is_pattern(pattern):
        return [pattern] if pattern in names else []
    body = re.escape(pattern.rstrip("*"))
    body = re.sub(r"(\\\*)+", "[^.]*", body).replace(r"\?", "[^.]")
    regex = re.compile(body + (".*" if pattern.endswith("*") else ""))
    return [name for name in names if regex.fullmatch(name)]


def unknown(name: str, names: Collection[str], what: str) -> UnknownNameError:
    """Return the error for a name that matches nothing, with the nearest ones that exist."""
    head, _, tail = name.partition(".")
    leaf = name.rpartition(".")[2]
    same_unit = matches(f"{head}.*", names) if tail else []
    near = [n for n in same_unit if n.rpartition(".")[2] == leaf][:3]
    near = near or [n for n in same_unit if n.rpartition(".")[2].lower() == leaf.lower()][:3]
    near = near or difflib.get_close_matches(name, same_unit or names, n=3, cutoff=0.5)
    if near:
        hint = f"Did you mean {' or '.join(map(repr, near))}?"
    else:
        some = ", ".join(map(repr, list(names)[:6]))
        hint = f"There are {len(names)}" + (f", such as {some}." if names else ".")
    return UnknownNameError(f"No {what} matches {name!r}. {hint}")


def select(patterns: Patterns, names: Collection[str], what: str) -> tuple[str, ...]:
    """Return the names that fit, pattern by pattern and each once. Every pattern must fit some."""
    chosen: dict[str, None] = {}
    for pattern in as_patterns(patterns):
        found = matches(pattern, names)
        if not found:
            raise unknown(pattern, names, what)
        chosen.update(dict.fromkeys(found))
    return tuple(chosen)
