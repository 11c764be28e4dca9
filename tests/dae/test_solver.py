"""The solver on problems that have nothing to do with grids."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from jaxgrid import dae

pytestmark = pytest.mark.device


@pytest.fixture(params=["cpu", "gpu"])
def platform(request, code_for):
    with code_for(request.param):
        yield


def decay(t, y, args, piece):
    """x' = -z with 0 = x^2 - z, which gives x = 1 / (1 + t)."""
    return jnp.array([-y[1], y[0] ** 2 - y[1]])


@pytest.mark.parametrize(
    ("solver", "order"), [(dae.Kvaerno3(), 3), (dae.Kvaerno4(), 4), (dae.Kvaerno5(), 5)]
)
def test_order_of_convergence_in_both_kinds_of_unknown(solver, order):
    tight = jnp.array(1e-14)
    term = dae.DAETerm(dae.DAE(decay, jnp.array([1.0, 0.0])), tight, tight)

    @jax.jit
    def error(h):
        solution = diffrax.diffeqsolve(term, solver, 0.0, 1.0, h, jnp.ones(2))
        return jnp.abs(solution.ys[0] - jnp.array([1 / 2, 1 / 4]))

    np.testing.assert_allclose(np.log2(error(1 / 32) / error(1 / 64)), order, atol=0.3)


def robertson(t, y, k, piece):
    a, b, c = y
    return jnp.array([k[2] * b * c - k[0] * a, k[0] * a - k[2] * b * c - k[1] * b**2, y.sum() - 1])


RATES, DECADES = jnp.array([0.04, 3e7, 1e4]), jnp.array([0, *(4 * 10.0 ** np.arange(-1, 7))])


@jax.jit
def solve_robertson(k, stops=DECADES):
    problem = dae.DAE(robertson, jnp.array([1.0, 1.0, 0.0]), k, breaks=stops)
    # The algebraic unknown starts from a wrong guess.
    return dae.integrate(problem, jnp.array([1.0, 0.0, 0.3]), DECADES, rtol=1e-8, atol=1e-13)


def test_robertson_dae_matches_radau_on_its_ode_form(platform):
    def ode(t, y):
        a, b, c = y
        return [1e4 * b * c - 0.04 * a, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2]

    expected = solve_ivp(ode, (0, 4e6), [1, 0, 0], "Radau", DECADES, rtol=1e-10, atol=1e-15).y.T
    ys, report = solve_robertson(RATES)
    assert report.ok and report.steps < 1000
    assert report.factorisations < report.steps
    np.testing.assert_allclose(ys, expected, rtol=1e-6, atol=1e-12)
    # Between steps the stiff species is interpolated at the order of the stages, which is lower.
    interpolated, _ = solve_robertson(RATES, DECADES + np.inf)
    np.testing.assert_allclose(interpolated[:, ::2], expected[:, ::2], rtol=1e-6, atol=1e-12)
    np.testing.assert_allclose(interpolated[:, 1], expected[:, 1], rtol=2e-5, atol=1e-12)


def test_a_failed_member_holds_its_state_and_spoils_no_other(platform):
    ys, report = jax.vmap(solve_robertson)(jnp.stack([RATES, RATES * jnp.nan, 2 * RATES]))
    assert report.ok.tolist() == [True, False, True]
    assert np.isfinite(ys).all()
    np.testing.assert_allclose(ys[2], solve_robertson(2 * RATES)[0], rtol=1e-9, atol=1e-15)


def test_stiff_ode_matches_the_stock_solver():
    def van_der_pol(t, y, mu, piece=None):
        return jnp.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

    ts, y0 = jnp.linspace(0, 200, 41), jnp.array([2.0, 0.0])
    stock = diffrax.diffeqsolve(
        diffrax.ODETerm(van_der_pol),
        diffrax.Kvaerno5(),
        0.0,
        200.0,
        None,
        y0,
        100.0,
        stepsize_controller=diffrax.ClipStepSizeController(
            diffrax.PIDController(1e-10, 1e-10), step_ts=ts
        ),
        saveat=diffrax.SaveAt(ts=ts),
        max_steps=20_000,
    )
    problem = dae.DAE(van_der_pol, jnp.ones(2), 100.0)
    ys, _ = dae.integrate(problem, y0, ts, rtol=1e-9, atol=1e-9)
    assert np.ptp(stock.ys[:, 0]) > 3.5  # It has jumped between both branches.
    np.testing.assert_allclose(ys, stock.ys, atol=1e-6)


def switched(t, y, args, piece):
    """A lag on a sine that steps at the break, with a nonlinear algebraic output."""
    return jnp.array([jnp.sin(t) + args[0] * piece - y[1], y[0] + piece - y[1] - y[1] ** 3])


def switched_loss(p):
    size, mass, at, x0, end, upper = p
    bounds = (jnp.full(2, -jnp.inf), jnp.array([upper, jnp.inf]))
    problem = dae.DAE(switched, jnp.array([mass, 0.0]), size[None], at[None], bounds)
    ts = jnp.array([0.0, 0.5, 1.7, 3.0, end])
    ys, _ = dae.integrate(problem, jnp.array([x0, 0.0]), ts, rtol=1e-12, atol=1e-12)
    return jnp.sum(ys**2)


@pytest.mark.parametrize("mode", [jax.grad, jax.jacfwd])
def test_derivatives_in_everything_match_central_differences(mode, platform):
    """In an argument, a mass, a break's time, the start, a sample time and a bound that is met."""
    p, loss = jnp.array([0.8, 0.7, 1.55, 0.3, 5.0, 1.1]), jax.jit(switched_loss)
    expected = np.array([(loss(p + d) - loss(p - d)) / 2e-3 for d in 1e-3 * np.eye(6)])
    assert np.abs(expected).min() > 0.01
    np.testing.assert_allclose(jax.jit(mode(switched_loss))(p), expected, rtol=1e-4)


def test_a_bounded_state_does_not_wind_up(platform):
    """x' = cos t stops at 1/2 and leaves as soon as its rate turns, at t = pi / 2."""
    bounds = (jnp.array([-jnp.inf]), jnp.array([0.5]))
    problem = dae.DAE(lambda t, *_: jnp.cos(t)[None], jnp.ones(1), bounds=bounds)
    ts = np.linspace(0, 4, 41)
    ys, _ = dae.integrate(problem, jnp.zeros(1), ts, rtol=1e-8, atol=1e-8)
    expected = np.where(ts < np.pi / 2, np.minimum(np.sin(ts), 0.5), np.sin(ts) - 0.5)
    np.testing.assert_allclose(ys[:, 0], expected, atol=1e-6)
