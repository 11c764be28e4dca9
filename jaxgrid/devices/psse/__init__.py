"""PSS/E's models of controls, converters, loads, compensators and HVDC links, under its names.

Every diagram that a module of this package defines, bar the abstract ones, is exported and read.
"""

import importlib as _importlib
import pkgutil as _pkgutil
import typing as _typing

from .. import _diagram

if _typing.TYPE_CHECKING:  # Only editors and type checkers need these.
    from ._ac_exciters import *  # noqa: F403
    from ._air_conditioner import *  # noqa: F403
    from ._compensators import *  # noqa: F403
    from ._composite_load import *  # noqa: F403
    from ._compound_exciters import *  # noqa: F403
    from ._converters import *  # noqa: F403
    from ._dc_exciters import *  # noqa: F403
    from ._der import *  # noqa: F403
    from ._diesel_governors import *  # noqa: F403
    from ._electrical_controls import *  # noqa: F403
    from ._gentpj import *  # noqa: F403
    from ._ggov1 import *  # noqa: F403
    from ._governors import *  # noqa: F403
    from ._grid_forming import *  # noqa: F403
    from ._hvdc import *  # noqa: F403
    from ._motors import *  # noqa: F403
    from ._pid_exciters import *  # noqa: F403
    from ._pid_governors import *  # noqa: F403
    from ._plant_control import *  # noqa: F403
    from ._pss2 import *  # noqa: F403
    from ._stabilisers import *  # noqa: F403
    from ._static_exciters import *  # noqa: F403
    from ._static_loads import *  # noqa: F403
    from ._steam_governors import *  # noqa: F403
    from ._wind import *  # noqa: F403

_MODELS = {
    name: kind
    for module in _pkgutil.iter_modules(__path__)  # noqa: F405
    for name, kind in vars(_importlib.import_module(f"{__name__}.{module.name}")).items()
    if isinstance(kind, type)
    and issubclass(kind, _diagram.AbstractDiagram)
    and not name.startswith(("Abstract", "_"))
}
globals().update(_MODELS)
__all__ = sorted(_MODELS)  # pyright: ignore[reportUnsupportedDunderAll]
