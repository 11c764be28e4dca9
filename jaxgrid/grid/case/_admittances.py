"""The bus admittance matrix of some branches, on the host."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import coo_array, csc_array

from ._records import Branch


def two_port(b: Branch) -> list[complex]:
    """Return Y11, Y12, Y21 and Y22 of a branch."""
    y, tap = 1 / complex(b.r, b.x), getattr(b, "ratio", 1) * np.exp(1j * getattr(b, "shift", 0))
    own = y + 0.5j * b.b
    near, far = own / abs(tap) ** 2 + complex(b.g_from, b.b_from), own + complex(b.g_to, b.b_to)
    return [near, -y / tap.conjugate(), -y / tap, far]


def admittance_matrix(
    branches: Sequence[Branch], at: Mapping[int, int], series: bool = False
) -> csc_array:
    """Return the matrix, or that of the series impedances alone. `at` has each bus's row."""
    rows, columns, values = [], [], []
    for b in branches:
        y, i, k = 1 / complex(b.r, b.x), at[b.from_bus], at[b.to_bus]
        values += [y, -y, -y, y] if series else two_port(b)
        rows += [i, i, k, k]
        columns += [i, k, i, k]
    return csc_array(coo_array((values, (rows, columns)), (len(at), len(at)), complex))
