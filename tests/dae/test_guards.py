"""Events that the state triggers, against closed forms and SciPy's event location."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxgrid import dae
from jaxgrid.dae import _recording

pytestmark = pytest.mark.device
P = jnp.array([0.1, 0.01, 0.2, 0.05, 10.0])  # The loss, threshold, delay, relief and inertia.
TIGHT = {"rtol": 1e-9, "atol": 1e-9}


def falling(t, w, args, piece, shed):
    return -args[0] - w + args[2] * shed


def too_low(t, w, args):
    return -args[1] - w


def shedding(p):
    """Return when the guard picks up, and the speed at 3 s."""
    problem = dae.DAE(falling, p[4:], (p[0], p[1], p[3]))
    guards = dae.Guards(too_low, delay=p[2] / 4, lag=3 * p[2] / 4)
    ws, report = dae.integrate(problem, jnp.zeros(1), jnp.array([0, 3.0]), guards=guards, **TIGHT)
    return jnp.array([report.acted[0] - p[2] / 4, ws[1, 0]])


def exact(p):
    loss, threshold, delay, relief, inertia = p
    picked = -inertia * jnp.log(1 - threshold / loss)
    relieved = relief * (1 - jnp.exp((picked + delay - 3) / inertia))
    return jnp.array([picked, relieved - loss * (1 - jnp.exp(-3 / inertia))])


def in_reverse(p):
    return [jax.grad(lambda p, i=i: shedding(p)[i])(p) for i in (0, 1)]


@pytest.mark.long
def test_the_closed_form_of_load_shedding():
    np.testing.assert_allclose(shedding(P), [1.05360516, -0.01790616], rtol=5e-7)
    slopes = [
        [-11.111111, 111.111111, 0, 0, 0.10536052],
        [-0.21252846, -0.46653317, -0.00419880, 0.16024029, 0.00104679],
    ]
    forward = np.transpose([jax.jvp(shedding, (P,), (one,))[1] for one in jnp.eye(5)])
    for found in (forward, in_reverse(P)):
        np.testing.assert_allclose(found, slopes, rtol=1e-5, atol=1e-9)
    at_once = P.at[2].set(0)
    np.testing.assert_allclose(in_reverse(at_once), jax.jacrev(exact)(at_once), 1e-5, 1e-9)


@pytest.mark.long
def test_second_derivatives_include_the_shift():
    def along(function, v):
        return jax.jvp(lambda p: jax.jvp(function, (p,), (P,))[1], (P,), (v,))[1]

    # Where the exact value is zero, it is the difference of terms of about 10.
    for v in jnp.diag(P):
        np.testing.assert_allclose(along(shedding, v), along(exact, v), rtol=1e-3, atol=1e-5)


def swinging(t, y, args, piece, switched):
    """Each switch stiffens the spring, and the break lifts the third unknown."""
    stiffness = 9 + args["stiffer"] * switched.sum()
    return jnp.array([y[1], -stiffness * y[0], y[0] + args["lift"] * piece - y[2]])


def above(t, y, args):
    return y[2] - args["level"]


def swing(level, delay=0.0, memory=0.0, lag=0.0, stiffer=0.0, lift=0.0, at=5.0):
    """Three guards watch sin(3 t)."""
    args = {"level": jnp.ones(3) * jnp.array(level), "stiffer": 1.0 * stiffer, "lift": 1.0 * lift}
    problem = dae.DAE(swinging, jnp.array([1.0, 1, 0]), args, jnp.array([at]))
    guards = dae.Guards(above, *(jnp.ones(3) * jnp.array(x) for x in (delay, lag, memory)))
    return dae.integrate(problem, jnp.array([0.0, 3, 0]), jnp.arange(7.0), guards=guards, **TIGHT)


def test_times_are_those_that_scipy_locates():
    levels, y, t, times = [0.3, 0.6, 0.8], [0.0, 3.0], 0.0, []
    for count, level in enumerate([*levels, 9.0]):

        def crossed(t, y, level=level):
            return y[0] - level

        crossed.terminal = True
        options = {"events": crossed, "rtol": 1e-12, "atol": 1e-12}
        run = solve_ivp(lambda t, y, k=9 + count: [y[1], -k * y[0]], (t, 6), y, "DOP853", **options)
        t, y = run.t[-1], run.y[:, -1]
        times.append(t)
    ys, report = swing(levels, stiffer=1)
    np.testing.assert_allclose(report.acted, times[:3], rtol=0, atol=1e-8)
    np.testing.assert_allclose(ys[-1, :2], y, atol=1e-6)


def test_timers_reset_or_remember():
    """The signal is above 0.5 from pi / 18 on, for 2 pi / 9 of every 2 pi / 3 seconds."""
    acted = swing(0.5, delay=[0.69, 0.7, 0.8], memory=[0, 1.3, 1.5])[1].acted
    np.testing.assert_allclose(acted, np.pi / 18 + np.array([0.69, np.inf, 0.8 + 4 * np.pi / 9]))


def test_a_graze_acts_only_if_it_passes_the_level():
    """The excursion lasts 0.3 ms, and no step ends inside it."""
    _, report = swing([1 - 1e-7, 1 + 1e-7, np.inf], lag=9.0)
    np.testing.assert_allclose(report.acted, [np.arcsin(1 - 1e-7) / 3, np.inf, np.inf], atol=1e-5)
    assert abs(report.step_times - np.pi / 6).min() > 1e-3


def test_guards_that_are_true_at_the_start_or_after_a_jump_or_at_once():
    _, report = swing([-0.1, -0.1, 1.5], delay=[0, 0.25, 0], lift=3.0, at=2.5)
    np.testing.assert_allclose(report.acted, [0, 0.25, 2.5], atol=1e-12)
    # The first of two equal guards must not take the crossing from the second.
    ys, report = swing([0.5, 0.5, 9], stiffer=1e3)
    assert report.acted[0] == report.acted[1] and report.ok
    assert ys[1, 1] ** 2 + 2009 * ys[1, 0] ** 2 == pytest.approx(9 + 2000 * 0.25, rel=1e-6)


def ending(x):
    """One guard picks up by crossing, one sums two excursions, and one picks up at the break."""
    level, delay = jnp.array([x[0], x[1], 1.5]), jnp.array([x[2], x[3], 0.0])
    ys, report = swing(level, delay, [0, 2.0, 0], x[4], stiffer=x[5], lift=3.0, at=x[6])
    return ys[-1, 0] + ys[3, 1] + report.acted.sum()


X = np.array([0.3, 0.5, 0.1, 0.9, 0.05, 1.0, 4.5])


@pytest.mark.slow
def test_gradients_of_a_batch_on_an_accelerator_and_from_checkpoints(code_for, monkeypatch):
    differences = (
        np.array([ending(X + step) - ending(X - step) for step in 1e-4 * np.eye(7)]) / 2e-4
    )
    assert abs(differences).min() > 0.05
    monkeypatch.setattr(_recording, "_KEPT_BYTES", 2**15)
    batch = np.array([X, np.add(X, [0.2, 0.1, 0, 0, 0, 1, 0.3])])
    with code_for("gpu"):
        values, slopes = jax.vmap(jax.value_and_grad(ending))(batch)
    np.testing.assert_allclose(values, [*map(ending, batch)], rtol=1e-6)
    np.testing.assert_allclose(slopes[0], differences, rtol=1e-4)


def heated(t, y, args, piece, switched):
    return jnp.where(switched[0] > switched[1], -1.0, 1.0) + 0 * y


def outside(t, y, band):
    return jnp.array([y[0] - 1 - band, 1 - band - y[0]])


def test_a_thermostat_repeats_and_without_a_band_it_chatters():
    def run(band):
        problem, guards = dae.DAE(heated, jnp.ones(1), band), dae.Guards(outside, repeats=5)
        return dae.integrate(problem, jnp.ones(1), 1.02 * jnp.arange(4.0), guards=guards)[1]

    report = run(0.2)
    assert report.ok and report.chatter == -1
    np.testing.assert_allclose(report.acted.ravel()[:8], [*np.arange(0.2, 2.9, 0.4), 3.0][:8])
    report = run(0.0)
    assert not (report.ok or report.stopped) and report.chatter == 0 and report.t < 1e-3
    with pytest.raises(ValueError, match="`delay` is -1"):
        dae.Guards(outside, delay=-1)
