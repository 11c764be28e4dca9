"""Which kind of device the code being traced is meant for."""

from contextlib import AbstractContextManager
from typing import Any

import jax

_PLATFORMS = ("cpu", "gpu", "tpu")
_chosen: Any = jax.make_user_context(None)  # It is part of the key of JAX's caches.


def for_platform(platform: str) -> AbstractContextManager[Any]:
    """Return a context in which the solver is traced for `"cpu"`, `"gpu"` or `"tpu"`.

    By default the solver is arranged for JAX's default device. Each variant gives the same results
    on every device, but is fast only on its own. Use this around `jax.export` for another platform.
    """
    if platform not in _PLATFORMS:
        raise ValueError(f"The platform is {platform!r}, but must be one of {_PLATFORMS}.")
    return _chosen(platform)


def platform() -> str:
    """Return the platform that `for_platform` chose, or else that of the default device."""
    device = jax.default_device.value
    found = _chosen.value or getattr(device, "platform", device) or jax.default_backend()
    return found if found in _PLATFORMS else "gpu"


def on_cpu() -> bool:
    return platform() == "cpu"
