"""A system is a pytree of its parameters, and of nothing else."""

from dataclasses import replace

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxgrid as jg
from jaxgrid.grid.assembly import start

pytestmark = pytest.mark.xdist_group("test_simulate")


def test_its_leaves_are_what_get_lists(system):
    (leaf,) = jax.tree.leaves(system)
    numbered = jax.tree.map(lambda x: jnp.arange(float(len(x))), system).get()
    assert sorted(map(float, numbered.values())) == list(range(len(leaf)))
    numbers, rest = eqx.partition(system, eqx.is_inexact_array)
    assert not jax.tree.leaves(rest) and eqx.combine(numbers, rest).get() == system.get()


def test_scaled_whole_it_rests_at_nominal_frequency(system):
    scaled = jax.tree.map(lambda x: 1.001 * x, system)
    by_path = system.set({path: 1.001 * x for path, x in system.get().items()})
    y = dict(zip(system._layout.unknown_names, np.asarray(start(scaled).y), strict=True))
    assert y["gen_1_1.shaft.omega"] == 1 and y["frame.speed"] == 0
    np.testing.assert_array_equal(start(scaled).values, start(by_path).values)


def test_an_optimiser_moves_parameters_by_a_gradient_that_get_reads(system):
    def loss(system):
        flow = jg.power_flow(system)
        return (flow.magnitude[3] - 1) ** 2 + flow.angle[3]

    slopes = eqx.filter_grad(loss)(system)
    for path in ("gen_1_1.v_set", "branch_3_4_1.ratio", "load_4_1.q", "bus_1.angle"):
        value = system.get(path)[path]
        above, below = (loss(system.set({path: value + h})) for h in (1e-6, -1e-6))
        assert slopes.get(path)[path] == pytest.approx(float(above - below) / 2e-6, rel=1e-6)
    optimiser = optax.sgd(1e-4)
    moved = optax.apply_updates(system, optimiser.update(slopes, optimiser.init(system))[0])
    assert loss(moved) < loss(system) and moved.get("gen_*.H") == system.get("gen_*.H")


def test_systems_share_a_structure_unless_their_starting_voltages_are_far_apart(case, system):
    near = case.set({"bus_1.angle": 0.1, "bus_4.voltage": 0.95, "load_4_1.p": 1.4}).build()
    stack = jax.tree.map(lambda *x: jnp.stack(x), system, near)
    flows = jax.vmap(jg.power_flow)(stack)
    np.testing.assert_allclose(flows.voltage[1], jg.power_flow(near).voltage, atol=1e-12)
    far, widened = case.set({"branch_3_4_1.shift": 2.6}).build(), case.build(limits="widen")
    assert len({jax.tree.structure(x) for x in (system, near, far, widened)}) == 3


def test_a_starting_frequency_is_a_parameter_only_if_the_case_has_one(case, system):
    slow = replace(case, initial_frequency=59.9).build()
    assert set(slow.get()) - set(system.get()) == {"grid.frequency_offset"}
    assert start(slow.set({"grid.frequency_offset": -0.3})).y[-1] == pytest.approx(-0.005)
