"""Gradient descent for the detector's networks."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

_MUON_RATE, _ADAM_RATE = 0.02, 4e-3
"""Both fall evenly to nothing."""
_DECAY = 0.02
_MOMENTUM = 0.9
_WARM_UP_STEPS = 40
_REPORT_STEPS = 500


def descend(network: nn.Module, loss: Callable[[], Tensor], steps: int) -> None:
    """Fit the hidden layers' matrices by Muon (Jordan et al., 2024), and all other weights by Adam.

    PyTorch's own Muon takes no convolutions, and computes in a format that most CPUs are slow in.
    """
    network.train().to(memory_format=torch.channels_last_3d)
    matrices = [one for one in network.parameters() if one.ndim > 1 and min(len(one), one[0].numel()) >= 8]
    others = [one for one in network.parameters() if all(one is not matrix for matrix in matrices)]
    adam = torch.optim.Adam(others, fused=True)
    velocities = [torch.zeros_like(matrix) for matrix in matrices]
    losses = []
    for step in range(1, steps + 1):
        network.zero_grad()
        value = loss()
        value.backward()
        pace = min(step / _WARM_UP_STEPS, 1.01 - step / steps)
        adam.param_groups[0]["lr"] = _ADAM_RATE * pace
        adam.step()
        with torch.no_grad():
            for matrix, velocity in zip(matrices, velocities, strict=True):
                velocity.mul_(_MOMENTUM).add_(matrix.grad)
                direction = _orthogonal((matrix.grad + _MOMENTUM * velocity).flatten(1))
                matrix.sub_(direction.view(matrix.shape) + _DECAY * matrix, alpha=pace * _MUON_RATE)
        losses.append(value.item())
        if step % _REPORT_STEPS == 0:
            print(f"step {step}: loss {np.mean(losses[-_REPORT_STEPS:]):.3f}", flush=True)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by Newton-Schulz steps."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix
