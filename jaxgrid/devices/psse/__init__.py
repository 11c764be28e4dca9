"""PSS/E's exciters, governors, stabilisers and converter controls, under its names."""

from ._ac_exciters import ESAC1A, ESAC6A, EXAC1, EXAC2
from ._compound_exciters import ESST3A, ESST4B, EXPIC1
from ._converters import REECB1, REGCA1
from ._dc_exciters import ESDC1A, ESDC2A, EXDC2, IEEET1, IEEEX1
from ._ggov1 import GGOV1
from ._governors import GAST, HYGOV, IEEEG1, TGOV1
from ._plant_control import REPCA1
from ._stabilisers import IEEEST, PSS2A, PSS2B, ST2CUT, STAB1
from ._static_exciters import ESST1A, EXST1, SCRX, SEXS

__all__ = [
    "ESAC1A",
    "ESAC6A",
    "ESDC1A",
    "ESDC2A",
    "ESST1A",
    "ESST3A",
    "ESST4B",
    "EXAC1",
    "EXAC2",
    "EXDC2",
    "EXPIC1",
    "EXST1",
    "GAST",
    "GGOV1",
    "HYGOV",
    "IEEEG1",
    "IEEEST",
    "IEEET1",
    "IEEEX1",
    "PSS2A",
    "PSS2B",
    "REECB1",
    "REGCA1",
    "REPCA1",
    "SCRX",
    "SEXS",
    "ST2CUT",
    "STAB1",
    "TGOV1",
]
