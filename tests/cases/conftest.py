import numpy as np
import pytest


@pytest.fixture(scope="session")
def check_trace(root, documented):
    """Return a check of every machine against a stored trace, to the manual's figure."""

    def check(sol, buses, cig, gfm, offset=0):
        path = root / "tests" / "data" / f"freq_{buses}bus_cig{cig:.2f}_gfm{gfm:.2f}.csv"
        table = np.genfromtxt(path, delimiter=",", names=True)
        np.testing.assert_allclose(sol.ts, table["t"])
        columns = table.dtype.names[1:]
        found = sol[[f"gen_{int(name[3:]) + offset}_1.speed" for name in columns]]
        largest = np.abs(60 * found - np.array([table[name] for name in columns])).max()
        print(f"{buses} buses at {cig}, {gfm}: {1e3 * largest:.3f} mHz")
        assert 1e3 * largest < documented(buses, f"{cig}, {gfm}")

    return check
