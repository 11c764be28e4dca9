"""Ctrl-C: the `KeyboardInterrupt` goes on, and its `result()` gives the work that is finished."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def finished_work(stop: KeyboardInterrupt) -> Callable[[], Any] | None:
    return vars(stop).get("result")


def _offer(stop: KeyboardInterrupt, what: str, result: Callable[[], Any]) -> None:
    vars(stop)["result"] = result
    stop.__notes__ = [
        f"This exception's `result()` gives {what}. In a notebook, call `sys.last_value.result()`."
    ]


@contextmanager
def keeping(what: str, result: Callable[[], Any]) -> Iterator[None]:
    """Offer `result` on an interrupt. It is called only on request, so that the stop is prompt."""
    try:
        yield
    except KeyboardInterrupt as stop:
        _offer(stop, what, result)
        raise


@contextmanager
def converting(what: str, convert: Callable[[Any], Any]) -> Iterator[None]:
    """Offer what an inner `keeping` offers, in the form that this caller returns."""
    try:
        yield
    except KeyboardInterrupt as stop:
        if (inner := finished_work(stop)) is not None:
            _offer(stop, what, lambda: convert(inner()))
        raise


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C back until the end of a short update that must not be left half done."""
    usual, held = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield
        return
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
    for arguments in held[:1]:
        usual(*arguments)
