"""A fitted classifier rewritten as matrix products, which onnxruntime runs about twice as quickly."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from training.export import export
from training.nodule.detector_networks import Classifier


def export_batch_last(network: Classifier, path: Path, shape: tuple[int, int, int]) -> None:
    """Write the network as it ships, after checking that the rewriting has changed nothing."""
    rewritten = _BatchLast(network.eval().requires_grad_(False), shape)
    examples = (
        torch.arange(2.0 * shape[0] * shape[1] * shape[2]).cos().reshape(2, 1, *shape),
        torch.ones(2, 1),
    )
    torch.testing.assert_close(rewritten(*examples), network(*examples), atol=1e-3, rtol=1e-4)
    export(rewritten, path, *examples)


class _BatchLast(nn.Module):
    """Has the inputs and the output of `Classifier`. In between, each patch is a column.

    A convolution then gathers whole rows, and is one product for all places of all patches.
    """

    def __init__(self, network: Classifier, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self._network, self._layers = network, []
        size = 1, *shape
        for convolution, norm, _ in network.layers:
            fused = fuse_conv_bn_eval(convolution, norm)
            windows = torch.arange(torch.Size(size).numel()).reshape(size)
            for axis in range(3):
                windows = windows.unfold(1 + axis, fused.kernel_size[axis], fused.stride[axis])
            size = fused.out_channels, *windows.shape[1:4]
            rows = windows.permute(0, 4, 5, 6, 1, 2, 3).flatten().int()
            self._layers.append((rows, fused.weight.data.flatten(1), fused.bias.data[:, None]))

    def forward(self, patches: Tensor, log_radii: Tensor) -> Tensor:
        values, count = patches.flatten(1).T, patches.shape[0]
        for rows, weight, bias in self._layers:
            windows = values.index_select(0, rows).reshape(weight.shape[1], -1)
            values = torch.addmm(bias, weight, windows).relu().reshape(-1, count)
        return self._network.head(self._network.summary(values.T) + self._network.size(log_radii))[:, 0]
