"""One training step of the published model, here and in PyTorch with torchdiffeq.

Both start from the same weights, and must give the same loss before either is timed.
"""

import time
from typing import Any

import jax
import numpy as np
import torch
from timing import warm_time
from torch import nn
from torchdiffeq import odeint

from jaxgrid.identification._fit import Fit
from jaxgrid.identification._training import Windows, descend, validate

_HORIZON, _BATCH, _STEPS = 64, 64, 20


def _linear(weights: Any) -> nn.Linear:
    weights = torch.tensor(np.asarray(weights))
    layer = nn.Linear(len(weights) - 1, weights.shape[1])
    layer.weight.data, layer.bias.data = weights[:-1].T.contiguous(), weights[-1]
    return layer


def _convolution(weights: Any, kernel: int, dilation: int) -> nn.Module:
    source = _linear(weights)
    layer = nn.Conv1d(source.in_features // kernel, source.out_features, kernel, dilation=dilation)
    layer.weight.data = source.weight.data.unflatten(1, (kernel, -1)).mT.contiguous()
    layer.bias.data = source.bias.data
    return nn.Sequential(nn.ConstantPad1d(((kernel - 1) * dilation, 0), 0), layer)


class TorchModel(nn.Module):
    """A TCN with dilated convolutions, and torchdiffeq's RK4 with gradients through its steps."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.architecture, blocks = network.architecture, network.tcn.blocks
        self.skips = nn.ModuleList(
            nn.Identity() if b.skip is None else _convolution(b.skip, 1, 1) for b in blocks
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                _convolution(b.conv1, 2, 2**i), nn.ReLU(), _convolution(b.conv2, 2, 2**i), nn.ReLU()
            )
            for i, b in enumerate(blocks)
        )
        self.encoder = _linear(network.encoder.layers[0])
        first, last = map(_linear, network.field.layers)
        self.field = nn.Sequential(first, nn.SiLU(), last)

    def loss(self, windows: torch.Tensor) -> torch.Tensor:
        a = self.architecture
        s, ahead = windows[:, : a.history].mT, windows[:, a.history - 1 :].transpose(0, 1)
        for skip, block in zip(self.skips, self.blocks, strict=True):
            s = torch.relu(skip(s) + block(s))
        z0 = torch.cat([ahead[0, :, a.inputs :], self.encoder(s[..., -1])], dim=1)
        inputs, calls = ahead[..., : a.inputs].unbind(), iter(range(4 * _HORIZON))

        def rate(t: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
            return a.rate * self.field(torch.cat([z, inputs[next(calls) // 4]], dim=1))

        z = odeint(rate, z0, torch.arange(_HORIZON + 1.0), method="rk4")
        return torch.mean((z[1:, :, : a.outputs] - ahead[1:, :, a.inputs :]) ** 2)


def compare_with_torch(record: Any) -> dict[str, Any]:
    """Return the time of a step of Adam on 64 windows of 64 samples, in single precision."""
    keys = jax.random.key(0)[None]
    fit = Fit(record, record, keys, "paper", {"history": 50})
    state, series = next(fit.run()), fit.series_of(record, "The record")
    windows = Windows.of([series], 50, _HORIZON)
    values, anchors = torch.tensor(np.asarray(windows.values)), np.asarray(windows.anchors[0])
    model = TorchModel(jax.tree.map(lambda w: w[0], state.networks))
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)

    def batch(anchors: np.ndarray) -> torch.Tensor:
        return values[anchors[:, None] + np.arange(-49, _HORIZON + 1)]

    some = Windows.of([series], 50, _HORIZON, _BATCH)
    ours = float(validate(state.networks, some, _HORIZON, False)[0])
    np.testing.assert_allclose(
        model.loss(batch(np.asarray(some.anchors[0]))).item(), ours, rtol=1e-4
    )
    rng = np.random.default_rng(0)

    def torch_steps() -> None:
        for _ in range(_STEPS):
            optimiser.zero_grad()
            model.loss(batch(rng.choice(anchors, _BATCH))).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()

    def our_steps() -> Any:
        options = {
            "horizon": _HORIZON,
            "batch_size": _BATCH,
            "balanced": False,
            "optimizer": "adam",
        }
        span = tuple(map(np.int32, (0, _STEPS, 2000)))
        return descend(state.networks, state.optimiser, windows, keys, span, 1e-3, 0.0, **options)

    started = time.perf_counter()
    jax.block_until_ready(our_steps())
    first_s = time.perf_counter() - started
    torch_steps()
    rounds = [(warm_time(our_steps)[0], warm_time(torch_steps)[0]) for _ in range(3)]
    ours_s, torch_s = np.median(rounds, axis=0).tolist()
    return {
        "torch": torch.__version__,
        "compile_s": first_s - ours_s,
        "step_ms": 1e3 * ours_s / _STEPS,
        "torch_step_ms": 1e3 * torch_s / _STEPS,
        "speedup": torch_s / ours_s,
    }
