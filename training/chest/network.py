"""A small 3D U-Net that gives the share of each tissue in cells of 8 mm."""

import torch
from torch import nn

from cbir_node.analyses.chest.tissues import Tissue

_WIDTHS = 16, 40, 56
WINDOWS_HU = (-1000, 100), (-160, 120), (60, 460)


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv3d(inputs, outputs, kernel, stride, padding=(kernel - stride) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


def _up(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv3d(inputs, outputs, 1), nn.Upsample(scale_factor=2))


class TissueNetwork(nn.Module):
    """Takes HU as (1, 1, z, y, x). Most of its work is done on coarse cells, where it is cheap."""

    def __init__(self):
        super().__init__()
        fine, middle, coarse = _WIDTHS
        self.fine = nn.Sequential(_layer(len(WINDOWS_HU), fine, 2, 2), _layer(fine, fine))
        self.middle = nn.Sequential(_layer(fine, middle, 2, 2), _layer(middle, middle))
        self.coarse = nn.Sequential(_layer(middle, coarse, 2, 2), _layer(coarse, coarse))
        self.context = nn.Sequential(_layer(coarse, coarse), _layer(coarse, coarse))
        self.to_middle, self.middle_again = _up(coarse, middle), _layer(middle, middle)
        self.to_fine, self.fine_again = _up(middle, fine), _layer(fine, fine)
        self.head = nn.Conv3d(fine, len(Tissue), 1)

    def logits(self, hu: torch.Tensor) -> torch.Tensor:
        windows = torch.cat([(hu.clamp(low, high) - low) * (2 / (high - low)) for low, high in WINDOWS_HU], 1)
        fine = self.fine(
            windows.contiguous(memory_format=torch.channels_last_3d) if self.training else windows
        )
        middle = self.middle(fine)
        coarse = self.coarse(middle)
        middle = self.middle_again(middle + self.to_middle(coarse + self.context(coarse)))
        return self.head(fine + self.fine_again(fine + self.to_fine(middle)))

    def forward(self, hu: torch.Tensor) -> torch.Tensor:
        return self.logits(hu).softmax(1)
