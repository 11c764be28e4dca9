"""The non-windup blocks, against their rules applied after each of many short steps."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxgrid.devices._blocks import Blocks
from jaxgrid.devices._nonlinear import rectified, unrectified

H = 2e-5
TS = np.arange(0, 6, H)
NAMES = ("lag", "pi", "servo", "lead")


def blocks(x, u, top):
    b, ends = Blocks(SimpleNamespace(), x, at_rest=False), (-0.5, top)
    ys = (
        b.lag("lag", u, 0.1, ends),
        b.pi("pi", u, 0.2, 3.0, ends),
        b.servo("servo", u, 0.1, (-2.0, 3.0), ends),
        b.limited_lead_lag("lead", u, 0.2, 0.5, ends),
    )
    return {name: x[name] + H * b.rates[name] / b.masses[name] for name in x}, jnp.stack(ys)


def rules(x, u, top):
    def within(value):
        return jnp.clip(value, -0.5, top)

    free, lead = 0.2 * u + x["pi"], within(x["lead"] + 0.4 * (u - x["lead"]))
    pushing = ((free >= top) & (u > 0)) | ((free <= -0.5) & (u < 0))
    new = {
        "lag": within(x["lag"] + H * (u - x["lag"]) / 0.1),
        "pi": x["pi"] + H * 3 * u * ~pushing,
        "servo": within(x["servo"] + H * jnp.clip((u - x["servo"]) / 0.1, -2, 3)),
        "lead": x["lead"] + H * (lead - x["lead"]) / 0.2,
    }
    return new, jnp.stack([x["lag"], within(free), x["servo"], lead])


def test_limits_that_move_are_reached_and_left_at_once():
    drive = 2 * np.sin(3 * TS) + 0.5 * np.sin(11 * TS), 1 + 0.2 * np.sin(5 * TS)
    found, expected = (
        jax.lax.scan(lambda x, u, f=f: f(x, *u), dict.fromkeys(NAMES, 0.0), drive)[1]
        for f in (blocks, rules)
    )
    assert np.all(np.mean(found == -0.5, axis=0) > 0.1)
    assert np.all(np.mean(found == drive[1][:, None], axis=0) > 0.02)
    np.testing.assert_allclose(found, expected, atol=1e-3)


@given(flipped=st.integers(0, 99))
def test_any_one_of_a_hundred_limiters_changes_the_regime(flipped):
    def regime(inputs):
        b = Blocks(SimpleNamespace(), {}, at_rest=False)
        for u in inputs:
            b.clip(u, (-1.0, 1.0))
        return b.regime

    assert regime(2.0 * (np.arange(100) == flipped)) != regime(np.zeros(100))


@given(ve=st.floats(0.1, 9), n=st.floats(-0.5, 0.99))
def test_a_rectifier_follows_the_standard_and_can_be_inverted(ve, n):
    pieces = [1, 1 - 0.577 * n, np.sqrt(abs(0.75 - n * n))]
    factor = np.select([n <= 0, n <= 0.433, n < 0.75], pieces, 1.732 * (1 - n))
    efd = rectified(ve, n * ve)
    np.testing.assert_allclose([efd / ve, unrectified(efd, n * ve) / ve], [factor, 1], atol=2e-4)
