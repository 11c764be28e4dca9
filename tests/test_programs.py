"""Staged functions under JAX's transformations, and the store of their traces."""

import json
import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.compiling import STORE, _store, staged

TRACES = []


def plain(power, varied, shift):
    TRACES.append(power)
    x, y = varied
    return (jnp.sin(x * y) ** power + shift, jnp.log(y)), y > 0


def loss(function):
    return lambda x, y: sum(map(jnp.sum, function(3, (x, y), 0.5)[0]))


X, Y = np.array([0.3, 0.7]), np.array([1.1, 0.4, 2.0])
BOTH = {"argnums": (0, 1)}
TRANSFORMS = {
    "grad": lambda f: jax.grad(f, **BOTH)(X, 1.3),
    "jvp": lambda f: jax.jvp(f, (X, 1.3), (X, 2.0)),
    "grad of jit": lambda f: jax.grad(jax.jit(f), **BOTH)(X, 1.3),
    "vmap of grad": lambda f: jax.vmap(jax.grad(f, **BOTH), (None, 0))(X, Y),
    "grad of vmap": lambda f: jax.grad(lambda *a: jax.vmap(f, (None, 0))(*a) @ Y, **BOTH)(X, Y),
    "vmap on axis 1": lambda f: jax.vmap(f, (1, 0))(np.outer(X, Y), Y),
    "hessian": lambda f: jax.jit(jax.hessian(f, **BOTH))(X, 1.3),
    "grad of grad": lambda f: jax.grad(jax.grad(f, 1), 1)(X, 1.3),
    "grad in a tangent": lambda f: jax.grad(lambda t: jax.jvp(f, (X, 1.3), (t, 1.0))[1] ** 2)(X),
    "grad in a cotangent": lambda f: jax.grad(lambda g: jax.vjp(f, X, 1.3)[1](g)[1] ** 2)(2.0),
    "scan": lambda f: jax.hessian(lambda x: jax.lax.map(lambda y: f(x, y), Y).sum())(X),
    "checkpoint": lambda f: jax.grad(jax.checkpoint(f))(X, 1.3),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_staged_function_transforms_as_the_plain_one_does(name):
    expected = jax.tree.leaves(TRANSFORMS[name](loss(plain)))
    for options in ({"selective": True}, {"in_turn": True}):
        found = jax.tree.leaves(TRANSFORMS[name](loss(staged(**options)(plain))))
        np.testing.assert_allclose(
            np.hstack([*map(np.ravel, found)]), np.hstack([*map(np.ravel, expected)]), rtol=1e-12
        )


def test_it_runs_where_jax_has_to_see_inside():
    function, mesh = loss(staged()(plain)), jax.make_mesh((1,), ("members",))
    expected = jax.vmap(loss(plain), (None, 0))(X, Y)
    rows = jax.P("members")
    mapped = jax.shard_map(
        jax.vmap(lambda y: function(X, y)), mesh=mesh, in_specs=rows, out_specs=rows
    )
    np.testing.assert_allclose(mapped(jax.device_put(Y, jax.NamedSharding(mesh, rows))), expected)
    with jax.disable_jit():
        np.testing.assert_allclose(function(X, Y[0]), expected[0])


def test_a_result_that_is_not_valid_has_derivatives_of_zero():
    def root(_, y, __):
        return jnp.sqrt(y), y > 0

    function = staged(valid=lambda positive: positive)(root)
    slopes = jax.vmap(jax.grad(lambda y: function(0, y)[0]))(np.array([4.0, -1.0]))
    assert (
        slopes.tolist() == [0.25, 0]
        and jax.jvp(lambda y: function(0, y)[0], (-1.0,), (1.0,))[1] == 0
    )


@pytest.mark.long
def test_a_damaged_or_stale_entry_is_made_again(tmp_path, monkeypatch):
    def traces():
        TRACES.clear()
        found = jax.grad(loss(staged()(lambda *args: plain(*args))))(X, 1.3)
        count = len(TRACES)
        np.testing.assert_allclose(found, jax.grad(loss(plain))(X, 1.3))
        return count

    monkeypatch.setattr(STORE, "folder", tmp_path)
    assert traces() and not traces()
    for damage in (
        lambda b: b[:-9],
        lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:],
        lambda b: b"",
    ):
        for path in tmp_path.iterdir():
            path.write_bytes(damage(path.read_bytes()))
        assert traces() and not traces()
    monkeypatch.setattr(_store, "tracer_digest", lambda: b"another release")
    assert traces() and not traces() and len(list(tmp_path.iterdir())) == 2
    monkeypatch.setattr(STORE, "folder", next(tmp_path.iterdir()) / "in a file")
    with pytest.warns(UserWarning, match="Cannot write to the cache"):
        assert traces()


class Level(NamedTuple):
    x: float


def lag(rate):
    class Lag(d.AbstractModel[Level]):
        def initialize(self, s):
            return d.Start(Level(0.0))

        def outputs(self, x, s):
            return {"injection": s.voltage * x.x}

        def dynamics(self, x, s):
            return Level(rate(x.x))

    generator = jg.Generator(1, d.IdealSource(r=0.0, x=0.1))
    shunt = jg.Shunt(1, model=Lag())
    return jg.Case([jg.Bus(1, slack=True)], generators=[generator], shunts=[shunt]).build()


def test_a_users_model_is_known_to_the_store_by_its_equations():
    def with_slope(slope):
        rate = jax.custom_jvp(lambda x: -x)
        rate.defjvps(lambda t, *_: slope * t)
        return rate

    rates = [lambda x: -2 * x, lambda x: -2 * x, lambda x: -3 * x, with_slope(-1), with_slope(-2)]
    digests = [lag(rate)._layout.digest for rate in rates]
    assert digests[0] == digests[1] and len(set(digests) - {None}) == 4


SCRIPT = """
import json, sys, jax, jaxgrid as jg
from jaxgrid.compiling import _program
from jaxgrid.grid.assembly import _tracing
jax.config.update("jax_enable_x64", True)
jg.speed_up_compiles(sys.argv[1])
programs, made = [], _program.Program.__post_init__
_program.Program.__post_init__ = lambda self: programs.append(self) or made(self)
d = jg.devices
unit = d.SynchronousGenerator(shaft=d.PowerShaft(H=4, D=1), machine=d.ClassicalMachine(0.3))
records = {"generators": [jg.Generator(1, unit)], "loads": [jg.Load(1, p=0.5)]}
case = jg.Case([jg.Bus(1, slack=True)], **records)
step = jg.Step("load_1_1.p", by=0.1, at=0.0)
nadir = lambda system: jg.nadir(jg.simulate(system, [0.0, 1.0], [step]))
value, slopes = jax.value_and_grad(nadir)(case.build())
traced = _tracing._trace.cache_info().misses, sum("_traced" in vars(p) for p in programs)
print(json.dumps([float(value), float(slopes.get("gen_1_1.H")["gen_1_1.H"]), *traced]))
"""


@pytest.mark.slow
def test_a_second_process_traces_nothing_for_a_gradient(tmp_path, root):
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    first, second = (json.loads(subprocess.check_output(command, cwd=root)) for _ in range(2))
    assert first[:2] == second[:2] and first[0] < 60 and first[1] > 0
    assert all(first[2:]) and second[2:] == [0, 0]
