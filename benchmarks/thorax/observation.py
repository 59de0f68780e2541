"""What the benchmark keeps of one study: its truth, and how each method describes it."""

from dataclasses import dataclass

from benchmarks.thorax import baselines
from cbir_node.analyses.thorax.pictures import key_images
from cbir_node.analyses.thorax.reading import read
from cbir_node.demo.phantoms.chest_study import Lesion
from cbir_node.domain.case import Blocks
from cbir_node.imaging.pictures import Picture
from cbir_node.imaging.volume import Volume
from cbir_node.retrieval.model import Model
from testkit.thorax_cohort import Entry
from training.thorax.fit import Seen


@dataclass(frozen=True, slots=True, eq=False)
class Observation:
    entry: Entry
    lesions: tuple[Lesion, ...]
    baseline: baselines.Description
    descriptors: Blocks | None
    """The product's, for the ranks beyond the node's short list. None without a finding."""
    pictures: tuple[Picture, ...]


def observe(seen: Seen, ct: Volume, fitted: baselines.Fitted, detector: Model) -> Observation:
    reading = read(seen.scene, ct, detector)
    baseline = baselines.describe(seen.scene, reading.detection.regions, fitted)
    if not reading.findings:
        return Observation(seen.entry, seen.lesions, baseline, None, ())
    pictures = tuple(image.rgb for image in key_images(reading, lambda _: ct)[:1])
    return Observation(seen.entry, seen.lesions, baseline, reading.descriptors, pictures)
