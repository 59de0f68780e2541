"""python -m training.lesion.fit_outline

Trains the network that proposes outlines, in about 9 CPU-minutes. It sees brain tumors and lung nodules of
`OUTLINE_FOLDS` alone, and simulated lesions, which teach it contrasts that neither set has.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage
from torch import nn
from torch.nn import functional

from cbir_node.analyses.lesion.outline_network import FIRST_WIDTH_MM, NETWORK, PIXELS, Lines, Window, channels
from cbir_node.analyses.lesion.section import Section
from cbir_node.imaging.masks import voxels
from cbir_node.imaging.volume import Volume
from testkit.data import real_data
from testkit.outlined_lesions import OUTLINE_FOLDS, read_nodules, read_tumors
from testkit.painted_lesions import painted_lesion

_STEPS, _BATCH = 5000, 24
_PAINTED = 1200
_SHARES = 0.5, 0.2, 0.3
"""Of tumors, nodules and simulated lesions in a batch."""
_WIDTHS = 8, 16, 32, 56


@dataclass(frozen=True, slots=True, eq=False)
class Lesion:
    section: Section
    inside: np.ndarray
    edge_mm: np.ndarray
    inner_mm: np.ndarray
    """The points that a reader might click."""


class Outliner(nn.Module):
    """A U-Net whose skips are added."""

    def __init__(self) -> None:
        super().__init__()
        pairs = list(pairwise(_WIDTHS))
        self.first = _layer(4, _WIDTHS[0])
        self.down = nn.ModuleList(nn.Sequential(_layer(a, b, stride=2), _layer(b, b)) for a, b in pairs)
        self.narrow = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in reversed(pairs))
        self.up = nn.ModuleList(_layer(a, a) for a, _ in reversed(pairs))
        self.last = nn.Conv2d(_WIDTHS[0], 1, 1)

    def forward(self, window: torch.Tensor) -> torch.Tensor:
        levels = [self.first(window)]
        for down in self.down:
            levels.append(down(levels[-1]))
        state = levels.pop()
        for narrow, up in zip(self.narrow, self.up, strict=True):
            state = up(levels.pop() + functional.interpolate(narrow(state), scale_factor=2.0))
        return self.last(state)


def _layer(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())


def _slices(image: Volume, mask: Volume, modality: str) -> Iterator[Lesion]:
    """Yield the slices in which a lesion has at least a third of its greatest area."""
    spacing_mm, areas = image.grid.spacing_mm[1:], mask.values.sum(axis=(1, 2))
    for number in np.flatnonzero(areas >= max(areas.max() / 3, 6)):
        inside = mask.values[number]
        points = voxels(inside)
        corner = points.min(axis=0) - 1
        near = np.zeros(np.ptp(points, axis=0) + 3, bool)
        near[*(points - corner).T] = True
        depth = ndimage.distance_transform_edt(near)
        edge, inner = (voxels(part) + corner for part in (depth == 1, depth >= depth.max() / 2))
        yield Lesion(
            Section(image.values[number], spacing_mm, modality), inside, edge * spacing_mm, inner * spacing_mm
        )


def _calipers(lesion: Lesion, random: np.random.Generator) -> Lines:
    """Lay the long axis, both axes, or any diameter, with a hand that is not quite steady."""
    edge = lesion.edge_mm
    some = edge[random.integers(len(edge), size=48)]
    lengths = np.linalg.norm(some[:, None] - some, axis=-1)
    lines = [some[list(np.unravel_index(lengths.argmax(), lengths.shape))]]
    kind = random.random()
    if kind < 0.4:
        along = lines[0][1] - lines[0][0]
        angle = np.arctan2(*along) + (np.pi / 2 if kind < 0.2 else random.uniform(0, np.pi))
        turns = np.arctan2(*(edge - edge.mean(axis=0)).T) - angle
        lines = [*(lines if kind < 0.15 else []), edge[[np.cos(turns).argmax(), np.cos(turns).argmin()]]]
    ends = np.array(lines)
    outward = (ends - ends[:, ::-1]) / (np.linalg.norm(ends - ends[:, ::-1], axis=-1, keepdims=True) + 1e-6)
    shake_mm = random.uniform(0, 0.05 * lengths.max() + 0.4)
    return ends + outward * lesion.section.spacing_mm / 2 + random.normal(0, shake_mm, ends.shape)


def _sample(lesion: Lesion, random: np.random.Generator) -> np.ndarray:
    """Make the input channels, and after them the share of each pixel that is lesion."""
    if random.random() < 0.5:
        lines = _calipers(lesion, random)
        window, unsure = Window.around(lines.reshape(-1, 2)), 0.1
    else:
        lines = np.tile(random.choice(lesion.inner_mm), (1, 2, 1))
        window, unsure = Window.around(lesion.edge_mm), 0.3
        if random.random() < 0.4:
            window, unsure = Window(lines[0, 0], FIRST_WIDTH_MM), 0.1
    shift_mm = random.normal(0, unsure / 6 * window.width_mm, 2)
    window = Window(window.center_mm + shift_mm, window.width_mm * random.lognormal(0, unsure))
    truth = lesion.section.resampled(lesion.inside, window.center_mm, window.step_mm, PIXELS)
    sample = np.concatenate([channels(lesion.section, window, lines), truth[None]])
    sample[:2] *= -1 if random.random() < 0.2 else 1
    return np.rot90(sample[..., :: random.choice([1, -1])], random.integers(4), axes=(1, 2))


def _loss(logits: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    found = logits.sigmoid()
    dice = (2 * (found * truth).sum(dim=(1, 2, 3)) + 1) / ((found + truth).sum(dim=(1, 2, 3)) + 1)
    return functional.binary_cross_entropy_with_logits(logits, truth) + 1 - dice.mean()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    real = read_tumors(real_data("brain-tumors")), read_nodules(real_data("nodule-crops-3d"))
    sets = [
        [one for m in marked if m.fold in OUTLINE_FOLDS for one in _slices(m.image, m.mask, m.modality)]
        for marked in real
    ]
    kinds = enumerate(["CT", "MR"] * (_PAINTED // 2), start=10_000)
    sets.append([one for seed, kind in kinds for one in _slices(*painted_lesion(seed, kind), kind)])
    random, network = np.random.default_rng(0), Outliner().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 8e-3, total_steps=_STEPS, pct_start=0.1)
    for step in range(_STEPS):
        lesions = [sets[k][random.integers(len(sets[k]))] for k in random.choice(3, _BATCH, p=_SHARES)]
        batch = torch.from_numpy(np.array([_sample(lesion, random) for lesion in lesions]))
        loss = _loss(network(batch[:, :-1].contiguous(memory_format=torch.channels_last)), batch[:, -1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    torch.onnx.export(network.eval(), (torch.zeros(1, 4, PIXELS, PIXELS),), NETWORK, dynamo=False)


if __name__ == "__main__":
    main()
