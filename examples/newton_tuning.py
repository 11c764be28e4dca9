"""Tune stabilisers for a fault by Newton's method on the simulation's Hessian, beside L-BFGS.

The loss is the logarithm of the machines' mean square swing in Kundur's two-area system, with a
penalty on moving the settings far from the book's. Both methods stop at the same gradient.
"""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import minimize

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

FLAT = 1e-3  # The gradient at which a search has ended.


def race(loss: Callable[[Any], Any], start: np.ndarray) -> dict[str, Any]:
    """Minimise by each method, print what it took without compiling, and return the results."""
    value_and_slope = jax.jit(jax.value_and_grad(loss))
    product = jax.jit(lambda x, v: jax.jvp(jax.grad(loss), (x,), (v,))[1])
    jax.block_until_ready((value_and_slope(start), product(start, start)))
    calls, results = Counter(), {}

    def counted(function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            calls[name] += 1
            return jax.device_get(function(*args))

        return call

    methods = {
        "L-BFGS": {"method": "L-BFGS-B", "options": {"gtol": FLAT, "ftol": 0}},
        "Newton": {
            "method": "trust-ncg",
            "options": {"gtol": FLAT},
            "hessp": counted(product, "products"),
        },
    }
    print("Method  Iterations  Gradients  Hessian products  Time, s  Loss     Gradient")
    for name, options in methods.items():
        calls.clear()
        started = time.perf_counter()
        results[name] = found = minimize(
            counted(value_and_slope, "gradients"), start, jac=True, **options
        )
        print(
            f"{name}  {found.nit:10}  {calls['gradients']:9}  {calls['products']:16}  "
            f"{time.perf_counter() - started:7.1f}  {found.fun:7.4f}  {np.abs(found.jac).max():.1e}"
        )
    return results


def main() -> None:
    system = jg.cases.kundur().build()
    book = system.get(*(f"gen_*.stabiliser.{name}" for name in ("K_T", "T1_T3", "T2_T4")))

    def loss(x: jax.Array) -> jax.Array:
        settings = {path: book[path] * jnp.exp(x[i]) for i, path in enumerate(book)}
        fault = jg.BusFault("bus_8", at=0.0, clear=0.05, x=0.1)
        options = {"outputs": "gen_*.speed", "throw": False}
        sol = jg.simulate(system.set(settings), np.arange(161) / 20, [fault], **options)
        swings = 6e4 * (sol["gen_*.speed"] - sol["gen_*.speed"].mean(axis=0))
        return jnp.where(sol.ok, jnp.log(jnp.mean(swings**2)) + 0.02 * x @ x, 1e3)

    start = np.zeros(len(book))
    print(f"The book's settings have a loss of {loss(start):.4f}.")
    for path, x in zip(book, race(loss, start)["Newton"].x, strict=True):
        print(f"{path}: {book[path]:.3g} to {book[path] * np.exp(x):.3g}")


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
