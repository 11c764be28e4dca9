"""The three droop plants, against values from an independent fixed-step prototype."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.cases._droop_grids import reduced_admittance

pytestmark = [pytest.mark.xdist_group("droop grids"), pytest.mark.long]


@pytest.mark.parametrize(
    ("buses", "admittance", "w", "v", "slowest", "swings", "damping", "step"),
    [
        (9, 1.108381 - 4.697465j, -0.033155, 1.039738, -0.886, (2, 1.01, 1.17), 0.12,
         (0.087559, 0.179799, 0.173396)),
        (30, 5.849512 - 18.246962j, 0.033419, 0.994852, -0.655, (5, 0.48, 2.59), 0.04,
         (0.117636, 0.085156, 0.065559)),
        (39, 2.886646 - 32.863483j, 0.0, 1.049900, -0.654, (9, 0.88, 2.09), 0.06,
         (-0.015633, 0.133886, 0.186064)),
    ],
    ids=["9", "30", "39"],
)  # fmt: skip
def test_check_values(buses, admittance, w, v, slowest, swings, damping, step):
    study = jg.cases.identification_study(buses)
    assert reduced_admittance(jg.cases.ieee(buses))[0, 0] == pytest.approx(admittance, abs=1e-6)

    modes = jg.modes(study.system)
    assert len(modes.eigenvalues) == 3 * len(study.nominal)
    assert abs(modes.eigenvalues[0]) < 1e-8  # Every angle turning alike.
    assert modes.eigenvalues[1].real == pytest.approx(slowest, abs=5e-4)
    hertz = np.sort(modes.frequency[(modes.eigenvalues.imag > 0) & (modes.frequency > 0.3)])
    np.testing.assert_allclose((len(hertz), hertz[0], hertz[-1]), swings, atol=5e-3)
    assert modes.damping.min() == pytest.approx(damping, abs=5e-3)

    record = study.simulate([study.nominal + study.amplitude * np.eye(len(study.nominal))[0]], 500)
    assert record.outputs[0, 0] == pytest.approx(v, abs=1e-6)
    np.testing.assert_allclose(study.frequency(study.nominal, record.outputs[0]), w, atol=1e-6)
    speed = study.frequency(record.inputs, record.outputs)[np.array([25, 100, 500]), 0]
    np.testing.assert_allclose(speed, step, atol=1e-6)


def test_an_inverter_s_frequency_jumps_with_its_set_point():
    study = jg.cases.identification_study(9)
    record = study.simulate([study.nominal + np.array([0, 0, 0.1])], 500)
    jump = study.frequency(record.inputs[0], record.outputs[0]) + 0.033155
    np.testing.assert_allclose(jump, [0, 0, 2.0 * 0.1], atol=1e-6)


@pytest.mark.slow
def test_inputs_act_like_steps_and_have_gradients():
    system, ts = jg.cases.identification_study(9).system, np.arange(101) * 0.02
    base = system.get("gen_2_1.p_ref")["gen_2_1.p_ref"]

    def speed(values, **options):
        inputs = {"gen_2_1.p_ref": values}
        options |= {"input_ts": [0.2, 1.0], "rtol": 1e-10, "atol": 1e-10}
        return jg.simulate(system, ts, inputs=inputs, **options)["gen_1_1.speed"]

    values = base + jnp.array([0.1, -0.05])
    steps = [jg.Step("gen_2_1.p_ref", by=0.1, at=0.2), jg.Step("gen_2_1.p_ref", by=-0.15, at=1.0)]
    expected = jg.simulate(system, ts, steps, rtol=1e-10, atol=1e-10)["gen_1_1.speed"]
    assert np.ptp(expected) > 1e-4
    np.testing.assert_allclose(speed(values), expected, atol=1e-9, rtol=0)

    differences = [(speed(values + d) - speed(values - d))[-1] / 2e-3 for d in 1e-3 * np.eye(2)]
    np.testing.assert_allclose(jax.grad(lambda v: speed(v)[-1])(values), differences, rtol=1e-4)

    kicked = speed(base * jnp.ones(2), initial={"gen_1_1.omega": 1.001})
    assert kicked[0] == pytest.approx(1.001, abs=1e-12) and np.ptp(kicked) > 1e-3
    with pytest.raises(ValueError, match=r"'gen_2_1\.p_ref' is nan in row 1"):
        speed(np.array([1, np.nan]))
    with pytest.raises(ValueError, match=r"shape \(3,\).*2 times"):
        speed(np.ones(3))
    with pytest.raises(ValueError, match=r"'gen_1_1\.omga'.*'gen_1_1\.omega'"):
        speed(values, initial={"gen_1_1.omga": 1.0})
