"""Second derivatives, error control and memory, on problems with closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgrid import dae
from jaxgrid.dae import _recording

pytestmark = [pytest.mark.device, pytest.mark.long]
P, V = jnp.array([0.7, 1.3, 0.9, 0.45, 2.0, 0.6]), jnp.array([0.3, -1.0, 0.5, 0.8, -0.4, 0.7])


def ramps(t, y, args, piece):
    """A ramp that starts at the break, and the integrals of its clipped and its bounded form."""
    rate, limit = args
    ramp, bounded, _, clipped = y
    return jnp.array(
        [
            rate * piece,
            rate * (piece - t / 9),
            clipped + bounded,
            jnp.minimum(ramp, limit) ** 2 - clipped,
        ]
    )


def solved(p):
    rate, mass, limit, at, end, upper = p
    bounds = jnp.full(4, -jnp.inf), jnp.full(4, jnp.inf).at[1].set(upper)
    problem = dae.DAE(ramps, jnp.array([mass, 1, 1, 0]), (rate, limit), at[None], bounds)
    ts = jnp.array([0, end, 6 * end])
    return dae.integrate(problem, jnp.zeros(4), ts, max_step=0.25)[0][1:, 2]


def exact(p):
    """The bounded state meets its bound at `met`, and leaves it at t = 9."""
    rate, mass, limit, at, end, upper = p
    met = 9 - jnp.sqrt(81 - 18 * (at + upper / rate))

    def total(t):
        rising = jnp.minimum(t - at, limit * mass / rate)
        clipped = (rate / mass) ** 2 * rising**3 / 3 + limit**2 * (t - at - rising)
        free = rate * ((met - at) ** 2 / 2 - met**3 / 54)
        return clipped + free + upper * (t - met) - rate * jnp.maximum(t - 9, 0) ** 3 / 54

    return jnp.array([total(end), total(6 * end)])


def loss_of(function):
    return lambda p: jnp.sum(function(p) ** 2)


PRODUCTS = {
    "forward over reverse": lambda f: jax.jvp(jax.grad(f), (P,), (V,))[1],
    "reverse over reverse": lambda f: jax.grad(lambda p: jax.grad(f)(p) @ V)(P),
    "reverse over forward": lambda f: jax.grad(lambda p: jax.jvp(f, (p,), (V,))[1])(P),
    "forward over forward": lambda f: [
        jax.jvp(lambda p: jax.jvp(f, (p,), (V,))[1], (P,), (one,))[1] for one in jnp.eye(6)
    ],
}


@pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)
def test_second_derivatives_include_the_corners(product, monkeypatch):
    """Few stages fit, so most steps are taken again from checkpoints."""
    monkeypatch.setattr(_recording, "_KEPT_BYTES", 2**15)
    np.testing.assert_allclose(solved(P), exact(P), rtol=1e-5)
    np.testing.assert_allclose(product(loss_of(solved)), product(loss_of(exact)), rtol=3e-3)


def test_a_solve_that_fails_has_second_derivatives_of_zero():
    assert not jax.jvp(jax.grad(loss_of(solved)), (P.at[0].set(jnp.nan),), (V,))[1].any()


def test_third_derivatives_and_traced_closures_are_refused():
    def closed(rate, scale):
        problem = dae.DAE(f=lambda t, y, a, _: -scale * a * y, mass=jnp.ones(1), args=rate)
        return dae.integrate(problem, jnp.ones(1), jnp.arange(2.0))[0][-1, 0]

    with pytest.raises(NotImplementedError, match="first and second derivatives"):
        jax.eval_shape(jax.jacfwd(jax.hessian(loss_of(solved))), P)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        jax.eval_shape(jax.hessian(closed), 1.0, 2.0)
    assert jax.jit(jax.grad(closed))(1.0, 2.0) == pytest.approx(-2 * np.exp(-2), rel=1e-4)


def swinging(t, y, args, piece):
    force, frequency = args
    return jnp.array([y[1], force - frequency**2 * y[0]])


def swing(args, tolerance):
    problem = dae.DAE(swinging, jnp.ones(2), tuple(args))
    ys, _ = dae.integrate(problem, jnp.zeros(2), jnp.arange(21.0), rtol=tolerance, atol=tolerance)
    return ys[:, 0]


@pytest.mark.parametrize("force", [0.0, 1e-3, 30.0])
def test_the_error_of_a_derivative_falls_with_the_tolerance_however_little_moves(force):
    """Over 21 cycles with no damping."""

    def wanted(args):
        return args[0] * (1 - jnp.cos(args[1] * 19)) / args[1] ** 2

    args, errors = jnp.array([force, 7.0]), []
    for tolerance in (1e-4, 5e-7, 1e-9):
        found = jax.grad(lambda args, t=tolerance: swing(args, t)[19])(args)
        errors.append(np.linalg.norm(found - jax.grad(wanted)(args)) / np.linalg.norm(found))
    assert errors[0] < 0.02 and errors[1] < min(1e-3, errors[0] / 5) and errors[2] < errors[1] / 5


def test_a_batch_keeps_its_stages_only_if_all_fit(monkeypatch):
    monkeypatch.setattr(_recording, "_KEPT_BYTES", 2**20)

    def loss(args):
        problem = dae.DAE(swinging, jnp.ones(2), tuple(args))
        return dae.integrate(problem, jnp.zeros(2), jnp.arange(3.0), max_steps=5000)[0][-1, 0]

    def tables(size):
        batch = jnp.ones((size, 2))
        return f"f64[{size},1024,7,2]" in str(jax.make_jaxpr(jax.vmap(jax.grad(loss)))(batch))

    assert tables(7) and not tables(8)
