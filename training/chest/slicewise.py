"""A fitted tissue network rewritten with 2D convolutions, which onnxruntime runs more quickly."""

import warnings
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from cbir_node.analyses.chest.tissues import BLOCK
from training.chest.network import WINDOWS_HU, TissueNetwork
from training.export import export


def export_slicewise(network: TissueNetwork, path: Path) -> None:
    """Write the network as it ships, after checking that the rewriting has changed nothing."""
    slicewise = _Slicewise(network.eval().requires_grad_(False))
    hu = torch.linspace(-1000, 500, 24 * BLOCK**3).flip(0).cos().reshape(1, 1, 2 * BLOCK, 3 * BLOCK, -1) * 900
    torch.testing.assert_close(slicewise(hu), network(hu), atol=1e-4, rtol=0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # on constant folding
        export(slicewise, path, hu, free=(2, 3, 4))


class _Slicewise(nn.Module):
    """Has the input and the output of `TissueNetwork`. In between, tensors are (z, channel, y, x)."""

    def __init__(self, network: TissueNetwork):
        super().__init__()
        self._weights = {}
        for name, module in network.named_modules():
            if isinstance(module, nn.Sequential) and isinstance(module[0], nn.Conv3d):
                has_norm = isinstance(module[1], nn.BatchNorm3d)
                fused = fuse_conv_bn_eval(module[0], module[1]) if has_norm else module[0]
                self._weights[name] = fused.weight.data, fused.bias.data
        self._weights["head"] = network.head.weight.data, network.head.bias.data

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        fine = self._layer("fine.1", self._first(hu))
        middle = self._layer("middle.1", self._down("middle.0", fine))
        coarse = self._layer("coarse.1", self._down("coarse.0", middle))
        context = self._layer("context.1", self._layer("context.0", coarse))
        middle = self._layer("middle_again", middle + self._up("to_middle", coarse + context))
        fine = fine + self._layer("fine_again", fine + self._up("to_fine", middle))
        weight, bias = self._weights["head"]
        logits = functional.conv2d(fine, weight[:, :, 0], bias)
        # The runtime's own softmax is slow along any axis but the last.
        odds = (logits - logits.amax(1, keepdim=True)).exp()
        return (odds / odds.sum(1, keepdim=True)).transpose(0, 1)[None]

    def _first(self, hu: torch.Tensor) -> torch.Tensor:
        """Run the first layer, with the windows' scales moved into its weights."""
        weight, bias = self._weights["fine.0"]
        pairs, terms = hu.reshape(-1, 2, *hu.shape[3:]), []
        for index, (low, high) in enumerate(WINDOWS_HU):
            own = weight[:, index] * (2 / (high - low))
            offset = bias / len(WINDOWS_HU) - low * own.sum((1, 2, 3))
            terms.append(functional.conv2d(pairs.clamp(low, high), own, offset, stride=2))
        return sum(terms[1:], terms[0]).relu()

    def _layer(self, name: str, slices: torch.Tensor) -> torch.Tensor:
        weight, bias = self._weights[name]
        padded = functional.pad(slices, (0, 0, 0, 0, 0, 0, 1, 1))
        own = functional.conv2d(slices, weight[:, :, 1].clone(), bias, padding=1)
        below = functional.conv2d(padded[:-2], weight[:, :, 0].clone(), padding=1)
        above = functional.conv2d(padded[2:], weight[:, :, 2].clone(), padding=1)
        return (own + below + above).relu()

    def _down(self, name: str, slices: torch.Tensor) -> torch.Tensor:
        weight, bias = self._weights[name]
        pairs = slices.reshape(-1, 2 * weight.shape[1], *slices.shape[2:])
        return functional.conv2d(pairs, weight.transpose(1, 2).flatten(1, 2), bias, stride=2).relu()

    def _up(self, name: str, slices: torch.Tensor) -> torch.Tensor:
        weight, bias = self._weights[name]
        twice = functional.conv2d(slices, weight[:, :, 0].repeat(2, 1, 1, 1), bias.repeat(2))
        return functional.interpolate(twice.reshape(-1, bias.shape[0], *twice.shape[2:]), scale_factor=2.0)
