"""The solver's code for accelerators, and single precision, against a CPU in double precision.

Each test runs on JAX's default device, so on a machine with a GPU these check the GPU itself.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.dae import for_platform

pytestmark = pytest.mark.device
TS, SPEEDS = np.arange(51) / 10, "gen_*.speed"
CPU = jax.devices("cpu")[0]


def kundur(inertias, fault, tolerance, system):
    """A fault that drives exciters and stabilisers to their limits, and then a trip."""
    system = system.set({f"gen_{n}_1.H": inertias[n - 1] for n in (1, 2, 3, 4)})
    events = [jg.BusFault("bus_7", 0.5, 0.5 + fault), jg.TripGenerator("gen_2_1", at=1.0)]
    options = {"rtol": tolerance, "atol": tolerance, "outputs": SPEEDS, "throw": False}
    sol = jg.simulate(system, TS, events, **options)
    return jg.nadir(sol), sol


INERTIAS, FAULTS = np.array([6.5, 6.5, 6.175, 6.175]), np.array([0.02, 0.06, np.nan, 0.1])


@cache
def kundur_on_the_cpu():
    compiled = jax.jit(jax.grad(kundur, has_aux=True))
    system = jax.device_put(jg.cases.kundur().build(), CPU)

    def run(fault, tolerance):
        with jax.default_device(CPU):
            return jax.device_get(compiled(INERTIAS, np.float64(fault), tolerance, system))

    return run


def mhz_apart(a, b):
    return 6e4 * np.abs(np.asarray(a[SPEEDS], float) - np.asarray(b[SPEEDS], float)).max()


def share_apart(a, b):
    return np.linalg.norm(np.asarray(a, float) - b) / np.linalg.norm(b)


@pytest.mark.xdist_group("kundur on devices")
@pytest.mark.slow
def test_a_batch_gives_the_cpus_results_and_gradients():
    system = jg.cases.kundur().build()
    with for_platform("gpu"):
        batched = jax.jit(jax.vmap(jax.grad(kundur, has_aux=True), (None, 0, None, None)))
        gradients, sols = jax.device_get(batched(INERTIAS, FAULTS, 1e-6, system))
    assert sols.ok.tolist() == [True, True, False, True] and not gradients[2].any()
    for i in (0, 1, 3):
        gradient, sol = kundur_on_the_cpu()(FAULTS[i], 1e-6)
        member = jax.tree.map(lambda x, i=i: x[i], sols)
        assert np.ptp(sol[SPEEDS][0]) > 0.005 and sol.stats["rejected"] > 10
        assert mhz_apart(member, sol) < 0.01
        assert share_apart(gradients[i], gradient) < 0.01


@pytest.mark.xdist_group("kundur on devices")
@pytest.mark.long
def test_kundur_in_single_precision():
    with jax.enable_x64(False):
        single, system = jax.jit(jax.grad(kundur, has_aux=True)), jg.cases.kundur().build()
        runs = [
            jax.device_get(single(np.float32(INERTIAS), 0.06, t, system))
            for t in (1e-4, 3e-6, 1e-6)
        ]
    for (gradient, sol), tolerance in zip(runs, (1e-4, 3e-6), strict=False):
        expected, double = kundur_on_the_cpu()(0.06, tolerance)
        assert sol.ok and sol[SPEEDS].dtype == gradient.dtype == np.float32
        assert mhz_apart(sol, double) < 1 and share_apart(gradient, expected) < 0.05
    assert not runs[2][1].ok  # A traced tolerance that is out of reach.


@pytest.mark.slow
def test_the_sparse_network_solve_gives_the_cpus_results():
    study = jg.cases.frequency_study(72)

    def run(cig):
        return study({"cig": cig, "gfm": 0.25}, rtol=1e-4, atol=1e-4, outputs=SPEEDS, throw=False)

    with for_platform("gpu"):
        sols = jax.jit(jax.vmap(run))(np.array([0.3, 0.5]))
    with jax.default_device(CPU):
        sol = jax.jit(run)(0.5)
    assert sols.ok.all() and jg.nadir(sol) < 59.9
    assert mhz_apart(jax.tree.map(lambda x: x[1], sols), sol) < 0.01


@pytest.mark.slow
def test_the_frequency_study_in_single_precision_with_a_late_trip():
    """At 1000 s, single precision cannot tell the ends of the first steps after the trip apart."""
    built = jg.cases.frequency_study(18)
    names = [name for name in built.outputs if name.endswith(".speed")]

    def run(system, start):
        ts, trips = start + np.arange(80) / 2, [jg.TripGenerator(built.events[0].name, start + 10)]
        return jg.simulate(system, ts, trips, outputs=names, rtol=1e-5, atol=1e-5, throw=False)

    system = built.system({"cig": 0.5, "gfm": 0.25})
    with jax.default_device(CPU):
        double = run(system, 990.0)
    with jax.enable_x64(False):
        single = run(jax.tree.map(np.float32, system), 990.0)
    assert single.ok and single[SPEEDS].dtype == np.float32 and jg.nadir(double) < 59.9
    assert mhz_apart(single, double) < 1


@pytest.fixture(scope="module")
def oscillators():
    """Return a function that solves a batch, and counts the evaluations and the Jacobians."""
    counts = {}

    def count(name, x):
        def note(x):
            counts[name] += 1

        jax.debug.callback(note, x)

    @jax.custom_jvp
    def counted(y):
        count("evaluations", y)
        return y

    @counted.defjvp
    def _(primals, tangents):
        count("jacobians", primals[0])
        return primals[0], tangents[0]

    def van_der_pol(t, y, mu, piece):
        x, v = counted(y)
        return jnp.array([v, mu * (1 - x**2) * v - x])

    def solve(mu):
        problem = jg.dae.DAE(van_der_pol, jnp.ones(2), mu)
        return jg.dae.integrate(problem, jnp.array([2.0, 0]), jnp.arange(4.0), rtol=1e-4, atol=1e-4)

    batched = jax.jit(jax.vmap(solve))

    def run(mu):
        counts.update(evaluations=0, jacobians=0)
        with for_platform("gpu"):
            results = jax.device_get(batched(mu))
        jax.effects_barrier()
        return *results, dict(counts)

    return run, jax.jit(solve)


@pytest.mark.slow
def test_a_hard_member_neither_refactors_the_batch_nor_holds_it_up(oscillators):
    run, single = oscillators
    easy, hard, size = 1000.0, 3.0, 150
    ys, report, counts = run(np.append(np.full(size - 1, easy), hard))
    assert report.ok.all() and report.factorisations[-1] > report.factorisations[0]
    for i, mu in ((0, easy), (-1, hard)):
        with jax.default_device(CPU):
            expected, own = single(mu)
        np.testing.assert_allclose(ys[i], expected, atol=1e-9)
        assert (report.steps[i], report.iterations[i]) == (own.steps, own.iterations)
    # Each of its further factorisations costs a chunk of 64 members, not all 150.
    without, alone = (run(np.full(size, mu))[2] for mu in (easy, hard))
    assert counts["jacobians"] <= without["jacobians"] + alone["jacobians"] * 64 / 192
    # The batch takes as many iterations as the hard member takes by itself.
    assert counts["evaluations"] == alone["evaluations"] > without["evaluations"]
