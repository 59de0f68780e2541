"""The demo's synthetic patients: for each analysis a few prior cases with outcomes, and one new study."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from numpy.typing import ArrayLike

from cbir_node.demo.phantoms.brain import Deficit, synthetic_head
from cbir_node.demo.phantoms.chest_lesions import Pattern
from cbir_node.demo.phantoms.chest_study import chest_study
from cbir_node.demo.phantoms.marked_head import Tumor, marked_head
from cbir_node.demo.phantoms.nodule_study import nodule_study
from cbir_node.imaging.volume import Volume


@dataclass(frozen=True, slots=True)
class DemoStudy:
    draw: Callable[[], dict[str, Volume]]
    """The volumes, by modality."""
    label: str | None = None
    calipers_mm: Callable[[], Sequence[ArrayLike]] = tuple
    """Those that a reader has set on the first volume."""


def _pet_ct(seed: int, side: str, site: str, nodes: str) -> dict[str, Volume]:
    study = chest_study(seed, Pattern(side, site, nodes), coarse=True)
    return {"CT": study.ct, "PT": study.pet}


def _chest_ct(seed: int) -> dict[str, Volume]:
    return {"CT": nodule_study(seed, pixel_mm=1.4).ct}


def _brain_pet(seed: int, deficit: Deficit | None) -> dict[str, Volume]:
    return {"PT": synthetic_head(seed, deficit).pet}


def _marked_head(seed: int, tumor: Tumor, label: str | None) -> DemoStudy:
    head = cache(partial(marked_head, seed, tumor))
    return DemoStudy(lambda: {"MR": head().mr}, label, lambda: [head().caliper_mm])


_TUMORS: tuple[Tumor, ...] = ("meningioma", "glioma", "meningioma", "metastasis", "meningioma", "glioma")
_THORAX = (
    *[("right", "lung", "same side", "stage IIIA")] * 3,
    ("right", "lung", "same side", "stage IIB"),
    ("right", "lung", "other side", "stage IIIB"),
    ("right", "hilum", "same side", "stage IIIA"),
    ("left", "wall", "none", "stage IIB"),
    ("left", "lung", "none", "stage IA"),
)
_BRAIN = (*[(Deficit("both", "temporoparietal"), "AD")] * 2, *[(None, "normal")] * 4)

PRIORS = (
    *(DemoStudy(partial(_pet_ct, seed, *case[:3]), case[3]) for seed, case in enumerate(_THORAX, 1)),
    *(DemoStudy(partial(_chest_ct, seed)) for seed in range(1, 5)),
    *(
        DemoStudy(partial(_brain_pet, seed, deficit), label)
        for seed, (deficit, label) in enumerate(_BRAIN, 1)
    ),
    *(_marked_head(seed, tumor, tumor) for seed, tumor in enumerate(_TUMORS, 1)),
)
NEW_STUDIES = (
    _marked_head(100, "meningioma", None),
    DemoStudy(partial(_brain_pet, 100, Deficit("both", "temporoparietal"))),
    DemoStudy(partial(_chest_ct, 100)),
    DemoStudy(partial(_pet_ct, 100, "right", "lung", "same side")),
)
