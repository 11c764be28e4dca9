"""One panel of a figure: a few named signals over the range of all, with limits and events."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

_ALL_NAMED = 8  # A panel with no more signals than this names them all.


class Panel(NamedTuple):
    """What a panel shows. A NaN is a sample that is left out.

    Attributes:
        label: The quantity with its unit.
        curves: The named signals, with a row for each scenario.
        envelope: The lowest and the highest of all `total` signals, unless all are named.
        limits: Horizontal lines, each with its value, its text, and its first and last time.
        point: The time and the value at which a criterion is nearest to failing, or worst.
    """

    label: str
    ts: Float[np.ndarray, "scenarios times"]
    names: Sequence[str]
    curves: Float[np.ndarray, "names scenarios times"]
    envelope: Float[np.ndarray, "2 times"] | None = None
    total: int = 0
    limits: Sequence[Sequence[Any]] = ()
    point: tuple[float, float] | None = None


def panel_of(
    label: str,
    ts: np.ndarray,
    names: Sequence[str],
    curves: np.ndarray,
    worst: int,
    order: Any = None,
) -> Panel:
    """Keep the `worst` signals: the first in `order`, or else those that move furthest."""
    if len(names) <= max(_ALL_NAMED, worst):
        return Panel(label, ts, names, curves)
    if order is None:
        moved = np.abs(np.nan_to_num(curves - curves[..., :1])).max(axis=(1, 2))
        order = np.argsort(-moved, kind="stable")
    flat, kept = curves.reshape(-1, curves.shape[-1]), np.asarray(order)[:worst]
    envelope = np.array([np.fmin.reduce(flat), np.fmax.reduce(flat)])
    return Panel(label, ts, [names[int(i)] for i in kept], curves[kept], envelope, len(names))


def _mark(axes: Any, events: Sequence[Sequence[Any]]) -> None:
    """Draw a line at each event: grey for the clock's, and red for those that the run caused."""
    at, colours = [t for t, _, _ in events], ["0.5" if due else "C3" for _, _, due in events]
    for ax in axes if events else ():
        limits = ax.get_xlim(), ax.get_ylim()
        ax.vlines(at, 0, 1, colours, ":", lw=0.8, transform=ax.get_xaxis_transform())
        ax.set(xlim=limits[0], ylim=limits[1])
    (left, right), groups = axes[0].get_xlim(), []
    for (t, text, _), colour in zip(events, colours, strict=True):
        if groups and t < groups[-1][0] + 0.3 * (right - left):  # Labels must not overlap.
            groups[-1][1].append(f"{t:g} s: {text}")
        elif left <= t <= right:
            groups.append((t, [f"{t:g} s: {text}"], colour))
    for t, texts, colour in groups:
        shown = texts if len(texts) <= 3 else [*texts[:2], f"and {len(texts) - 2} more"]
        style = {"fontsize": 7, "va": "bottom", "parse_math": False, "color": colour}
        axes[0].text(t, 1.02, "\n".join(shown), transform=axes[0].get_xaxis_transform(), **style)


def _draw(ax: Any, panel: Panel, other: Panel | None) -> tuple[list[Any], list[str]]:
    """Draw a panel, and return the entries of its legend."""
    handles = [
        ax.plot(panel.ts.T, y.T, color=f"C{k}", lw=1.1, zorder=3 - k / 100)[0]
        for k, y in enumerate(panel.curves)
    ]
    texts = list(panel.names)
    if panel.envelope is not None:
        handles.append(ax.fill_between(panel.ts[0], *panel.envelope, color="0.85", lw=0))
        texts.append(f"range of all {panel.total}")
    for k, name in enumerate(panel.names):
        if other is not None and name in other.names:
            y = other.curves[list(other.names).index(name)]
            colour = f"C{k}" if panel.names[1:] else "0.2"
            ax.plot(other.ts.T, y.T, "--", color=colour, lw=0.9, zorder=3.5)
    lines: dict[str, list[Any]] = {}
    for value, text, *span in panel.limits:
        first, last = np.clip(span, panel.ts.min(), panel.ts.max())
        if first < last:
            lines.setdefault(text, []).extend([(first, value), (last, value), (np.nan, np.nan)])
    for k, (text, points) in enumerate(lines.items()):
        handles += ax.plot(*np.transpose(points[:-1]), color="k", lw=1, dashes=(8, 2, *(1, 2) * k))
        texts.append(text)
    if panel.point is not None:
        handles += ax.plot(*panel.point, "ko", mfc="none", zorder=4)
        texts.append("least margin")
    ax.set_ylabel(panel.label, parse_math=False)
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.margins(x=0)
    ax.grid(color="0.92")
    ax.set_axisbelow(True)
    return handles, texts


def draw(
    figure: Any,
    panels: Sequence[Panel],
    events: Sequence[Sequence[Any]] = (),
    others: Sequence[Panel | None] = (),
    labels: Sequence[str] = (),
) -> None:
    """Draw panels above each other. An event is its time, its text, and if it was scheduled."""
    axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for k, (ax, panel) in enumerate(zip(axes, panels, strict=True)):
        handles, texts = _draw(ax, panel, others[k] if others else None)
        if others:
            handles += [ax.plot([], [], style, color="0.3", lw=1)[0] for style in ("-", "--")]
            texts += labels
        legend = ax.legend(handles, texts, loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
        for text in legend.get_texts():
            text.set_parse_math(False)
    axes[-1].set_xlabel("Time, s")
    _mark(axes, events)
