"""How the pixels alone sort real images into the groups within which marked lesions are compared."""

from collections import Counter

import numpy as np
from scipy import ndimage

from cbir_node.analyses.lesion.groups import group_of
from cbir_node.analyses.lesion.marks import Lesion, Origin
from cbir_node.imaging.volume import Volume
from testkit.data import real_data
from testkit.folds import read_labels
from testkit.heads import ixi_heads
from testkit.marked_studies import spot, tumor_slice
from testkit.study_folders import read_study
from testkit.volumes import series


def judged(modality, image, mask):
    return group_of(Lesion(series("1", modality, image), mask, Origin.MASK), image)


def show(title, names):
    counts = Counter(names)
    print(
        title, *(f"  {count:5} of {counts.total()}  {name}" for name, count in counts.most_common()), sep="\n"
    )


def in_brains(heads, *, as_slice):
    """Twelve places in each brain, as the whole volume or as one slice in each of three planes."""
    rng = np.random.default_rng(1)
    for image, brain in heads:
        places_mm = brain.grid.to_patient(rng.permutation(np.argwhere(brain.values))[:12])
        for number, place_mm in enumerate(places_mm):
            order = np.roll([0, 1, 2], number).tolist()
            turned = Volume(image.values.transpose(order), image.index_to_patient_mm[:, [*order, 3]])
            index = round(turned.grid.to_index(place_mm)[0])
            own = turned.cropped((slice(index, index + 1), slice(None), slice(None))) if as_slice else turned
            yield judged("MR", own, spot(own, place_mm)).name


def as_t2(head):
    """Simulated: inside the skull, what is dark on a T1 becomes bright."""
    values, brain = (
        head.t1.values,
        ndimage.binary_dilation(ndimage.binary_closing(head.brain.values, iterations=3)),
    )
    white = np.percentile(values[brain], 80)
    bright = white * np.interp(values / white, (0.25, 0.55, 0.7, 1), (2.4, 1.5, 1.2, 0.9))
    return head.t1.with_values(np.where(brain, bright, values).astype(np.float32))


def main():
    folder = real_data("brain-tumors")
    keys = [row["slice_key"] for row in read_labels(folder) if row["fold"] in ("2", "3")]
    show("T1 slices with contrast", (judged("MR", *tumor_slice(folder, key)).name for key in keys))

    heads = ixi_heads(real_data("brain-mr-ixi"))
    native = [(head.t1, head.brain) for head in heads]
    show("T1 volumes without contrast", in_brains(native, as_slice=False))
    show("T1 slices without contrast", in_brains(native, as_slice=True))
    show("Simulated T2 slices", in_brains([(as_t2(head), head.brain) for head in heads], as_slice=True))

    odd = real_data("odd-series")
    melon = read_study(odd / "mr-not-a-brain" / "dicom").series[0].load()
    show("A melon", [judged("MR", melon, spot(melon, melon.grid.bounds_mm.mean(axis=0))).name])

    print(
        "CT: whether the header names an agent, and the part (by its first letter) and contrast every 30 mm"
    )
    chests = [path for name in ("chest-ct", "chest-ct-hard") for path in sorted(real_data(name).iterdir())]
    others = real_data("petct-thorax"), odd / "ct-tilted-uneven" / "dicom", odd / "petct-no-thorax" / "CT"
    for path in (*filter(lambda path: path.is_dir(), chests), *others):
        ct = read_study(path).of("CT")[0]
        image, (low_mm, high_mm) = ct.load(), ct.grid.bounds_mm
        middle = ct.grid.to_patient((np.array(ct.grid.shape) - 1) / 2)
        places = [(*middle[:2], z) for z in np.arange(high_mm[2] - 10, low_mm[2], -30)]
        groups = [judged("CT", image, spot(image, place)) for place in places if ct.grid.holds(place)]
        parts = "".join((group.part or "?")[0] for group in groups)
        contrast = "".join("-" if "without" in group.appearance else "+" for group in groups)
        print(f"  {path.parent.name}/{path.name:20} {ct.has_contrast_agent!s:5} {parts:16} {contrast}")


if __name__ == "__main__":
    main()
