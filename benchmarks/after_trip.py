"""The frequency study from its trip on, as plain equations for other solvers."""

from typing import Any, NamedTuple

import numpy as np

import jaxgrid as jg


class AfterTrip(NamedTuple):
    """The equations just after the trip, the sample times from then on, and the speeds' places."""

    equations: jg.Equations
    ts: np.ndarray
    speeds: np.ndarray


def after_trip(study: Any, params: dict[str, float]) -> AfterTrip:
    system, (trip,) = study.system(params), study.events
    tripped = jg.simulate(system, np.array([0, trip.at + 1e-9]), [trip], rtol=1e-10, atol=1e-10)
    equations = system.equations(tripped.final)
    units = [name.partition(".")[0] for name in study.outputs if name.endswith(".speed")]
    speeds = np.array([equations.names.index(f"{unit}.shaft.omega") for unit in units])
    return AfterTrip(equations, study.ts[study.ts >= trip.at], speeds)
