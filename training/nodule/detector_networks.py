"""The detector's three networks. Each reads patches as `cbir_node.analyses.nodule.patches` samples them."""

import torch
from torch import Tensor, nn


def _layer(inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, size, stride, padding, bias=False), nn.BatchNorm3d(outputs), nn.ReLU(True)
    )


class Classifier(nn.Module):
    """Gives the logit that a candidate is a nodule, from its surroundings and the log of its radius."""

    def __init__(self, layers: nn.Sequential, features: int, hidden: int) -> None:
        super().__init__()
        self.layers = layers
        self.summary, self.size = nn.Linear(features, hidden), nn.Linear(1, hidden)
        self.head = nn.Sequential(nn.ReLU(), nn.Linear(hidden, 1))

    def forward(self, patches: Tensor, log_radii: Tensor) -> Tensor:
        return self.head(self.summary(self.layers(patches).flatten(1)) + self.size(log_radii))[:, 0]


def screen() -> Classifier:
    """The cheap network that sees every candidate, and discards nine in ten."""
    return Classifier(nn.Sequential(_layer(1, 16, 3, 2), _layer(16, 32, 2, 2), _layer(32, 48, 2)), 48 * 8, 48)


def judge() -> Classifier:
    """The network that decides on what the screen lets through."""
    layers = nn.Sequential(_layer(1, 32, 4, 2), _layer(32, 64, 2, 2), _layer(64, 96, 2), _layer(96, 96, 2))
    return Classifier(layers, 96 * 8, 96)


class Outliner(nn.Module):
    """A U-Net that gives, for each voxel, the logit that it belongs to the lesion at the patch's center."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Conv3d(2, 8, 1)
        self.middle = nn.Sequential(_layer(2, 16, 4, 2, 1), _layer(16, 16, 3, 1, 1))
        self.coarse = nn.Sequential(_layer(16, 32, 2, 2), _layer(32, 32, 3, 1, 1), _layer(32, 32, 3, 1, 1))
        self.size = nn.Linear(1, 16)
        self.to_middle, self.mix = nn.ConvTranspose3d(32, 16, 2, 2), _layer(16, 16, 3, 1, 1)
        self.to_fine, self.head = nn.ConvTranspose3d(16, 8, 2, 2), nn.Conv3d(8, 1, 1)
        axes = torch.meshgrid(*(torch.linspace(-1, 1, n) for n in (16, 24, 24)), indexing="ij")
        self.register_buffer("from_center", torch.stack(axes).norm(dim=0) - 1)

    def forward(self, patches: Tensor, log_radii: Tensor) -> Tensor:
        both = torch.cat([patches, self.from_center.expand_as(patches)], dim=1)
        both = both.contiguous(memory_format=torch.channels_last_3d) if self.training else both
        middle = self.middle(both) + self.size(log_radii)[..., None, None, None]
        middle = self.mix(middle + self.to_middle(self.coarse(middle)))
        return self.head(torch.relu(self.fine(both) + self.to_fine(middle)))[:, 0]
