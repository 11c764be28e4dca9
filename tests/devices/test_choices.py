"""Units that differ in a flag which only chooses between signals share one trace."""

import dataclasses
from dataclasses import replace
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.devices._choices import Mixed

KINDS = [getattr(m, name) for m in (d, d.psse) for name in m.__all__]
CHOICES = [
    (kind, field)
    for kind in KINDS
    if dataclasses.is_dataclass(kind)
    for field in dataclasses.fields(kind)
    if field.metadata.get("alike")
]
IDLE = "UEL", "IBLOCK"  # These act only with a limiter's signal, or on a unit that starts idle.


class Anything(d.Signals):
    """Any signal, with a value that follows from its name."""

    def __getattr__(self, name):
        if name in ("rectifier", "inverter"):
            return self
        real, imag = np.random.default_rng(list(name.encode())).uniform(0.7, 1.0, 2)
        phasors = ("voltage", "injection", "capacitor_voltage", "filter_power")
        return d.Phasor(real, imag / 3) if name in phasors else real

    def _joined(self, more):
        return self


@pytest.mark.parametrize(
    ("kind", "field"), CHOICES, ids=[f"{kind.__name__}.{field.name}" for kind, field in CHOICES]
)
def test_a_traced_flag_gives_what_the_plain_one_does(kind, field):
    matters = any(differs(kind, field, seed) for seed in range(1 if field.name in IDLE else 20))
    assert matters or field.name in IDLE


def differs(kind, field, seed):
    """Compare the two forms at a random point, and return whether the flag matters there."""
    random, s = np.random.default_rng(seed), Anything()
    fields = dataclasses.fields(kind)
    flags = {f.name: f.metadata["allowed"][1] for f in fields if "allowed" in f.metadata}
    flags |= {name: False for name in flags if name.startswith("remote")}
    limits = {f.name: 9 - 18 * ("MIN" in f.name) for f in fields if f.name.startswith("VS")}
    limits |= {f.name: -9 for f in fields if f.name == "Pmin"}
    model = kind(**{f.name: random.uniform(0.2, 0.9) for f in fields} | flags | limits)
    values = tuple(sorted(set(field.metadata["alike"]) & set(field.metadata["allowed"])))

    scale = random.choice([1, -1, 3]) if seed else 1

    def results(flag):
        changed = replace(model)
        vars(changed)[field.name] = flag
        start = changed.initialize(s)
        x = jax.tree.map(lambda x: (1.1 * x + 0.01) * scale, start.state)
        found = start.state, start.set_points, changed.outputs(x, s), changed.dynamics(x, s)
        return np.hstack(jax.tree.leaves([dict(x) if hasattr(x, "keys") else x for x in found]))

    plain = [results(value) for value in values]
    for value, expected in zip(values, plain, strict=True):
        np.testing.assert_allclose(results(Mixed(values, jnp.array(value))), expected, rtol=1e-13)
    return not any(np.array_equal(a, b, equal_nan=True) for a, b in pairwise(plain))


def test_mixed_units_are_one_bank_and_each_keeps_its_flag():
    class Own(d.PowerShaft):
        def outputs(self, x, s):
            return super().outputs(x, s) | {"plain": 1.0 if self.classical else 0.0}

    shafts = [kind(H=3, classical=flag) for kind in (d.PowerShaft, Own) for flag in (True, False)]
    models = [d.SynchronousGenerator(shaft=x, machine=d.ClassicalMachine(0.3)) for x in shafts]
    units = [jg.Generator(1, model, id=str(i)) for i, model in enumerate(models)]
    case = jg.Case([jg.Bus(1, slack=True)], generators=units, loads=[jg.Load(1, p=2.0)])
    system = replace(case, initial_frequency=54.0).build()
    assert [len(bank.units) for bank in system._layout.with_role("machine")] == [2, 1, 1]
    np.testing.assert_allclose(list(system.get("gen_*.p_ref").values()), [0.5, 0.45] * 2)
