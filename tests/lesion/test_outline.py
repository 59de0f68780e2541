import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cbir_node.analyses.lesion.outline import from_calipers, from_click, grown
from cbir_node.errors import NotEligible
from cbir_node.imaging.volume import Grid, Volume
from testkit.outlined_lesions import OUTLINE_FOLDS, calipers_mm, dice, read_tumors


def egg(lesion_hu, radii_mm=(12, 10, 16), slice_mm=2.0):
    """A noisy liver on an oblique grid with oblong pixels, its lesion, and that lesion's middle slice."""
    grid = Grid.axial((31, 150, 120), (slice_mm, 0.7, 0.9), (-50, 20, 300))
    offsets_mm = (np.moveaxis(np.indices(grid.shape), 0, -1) - [15, 70, 60]) * grid.spacing_mm
    inside = np.linalg.norm(offsets_mm / radii_mm, axis=-1) < 1
    hu = np.where(inside, lesion_hu, 100) + np.random.default_rng(0).normal(0, 12, grid.shape)
    turn = np.eye(4)
    turn[:3, :3] = Rotation.from_euler("xyz", [70, 10, 25], degrees=True).as_matrix()
    image = Volume(hu.astype(np.int16), turn @ grid.index_to_patient_mm)
    mask = image.with_values(inside)
    return image, mask, mask.cropped((slice(15, 16), slice(None), slice(None)))


@pytest.mark.parametrize("lesion_hu", [45, 170])
def test_every_kind_of_mark_outlines_a_dark_or_a_bright_lesion(lesion_hu):
    image, mask, middle = egg(lesion_hu)
    long, short = image.grid.to_patient([[[15, 70, 42], [15, 70, 78]], [[15, 56, 60], [15, 84, 60]]])
    for lines_mm in (long, short, [long, short]):
        assert dice(image, from_calipers(image, lines_mm, "CT"), middle) > 0.88
    clicked = from_click(image, image.grid.to_patient([15, 73, 55]), "CT")
    assert dice(image, clicked, middle) > 0.88
    assert dice(image, grown(image, clicked, "CT"), mask) > 0.85


@pytest.mark.parametrize("radius_mm", [3, 42])
def test_a_click_finds_a_lesions_size(radius_mm):
    image, _, middle = egg(20, [radius_mm] * 3)
    assert dice(image, from_click(image, image.grid.to_patient([15, 70, 60]), "CT"), middle) > 0.8


def test_growing_stops_where_the_lesion_ends():
    image, mask, middle = egg(45, (3, 15, 15))
    whole = grown(image, middle, "CT")
    assert len(whole.values) == mask.values.any(axis=(1, 2)).sum() == 3
    assert grown(image, whole, "CT") is whole


def test_thin_slices_between_two_looks_are_filled():
    image, mask, middle = egg(45, (6, 15, 15), slice_mm=0.5)
    whole = grown(image, middle, "CT")
    assert whole.values.any(axis=(1, 2)).all() and dice(image, whole, mask) > 0.85


def test_thick_slices_are_not_grown_into():
    image, _, middle = egg(45, slice_mm=10)
    assert grown(image, middle, "CT") is middle


@pytest.mark.parametrize("modality", ["CT", "MR"])
@pytest.mark.parametrize("ends", [[[0, 0, 0]] * 2, [[0, 30, 30], [0, 40, 45]], [[0, -200, 5], [0, 250, 5]]])
def test_a_mark_on_a_blank_image_still_has_an_outline(ends, modality):
    image = Volume(
        np.zeros((3, 64, 64), np.float32), Grid.axial((3, 64, 64), 1, (0, 0, 0)).index_to_patient_mm
    )
    mask = from_calipers(image, image.grid.to_patient(ends), modality)
    assert mask.values.any()
    assert len(grown(image, mask, modality).values) == 1


def test_a_mark_outside_the_image_is_refused():
    image = egg(45)[0]
    for index in ([40, 70, 60], [15, -3, 60], [np.nan] * 3):
        with pytest.raises(NotEligible, match="outside the image"):
            from_click(image, image.grid.to_patient(index), "CT")


def test_calipers_outline_real_tumors_that_the_network_never_saw(real_data):
    unseen = [one for one in read_tumors(real_data("brain-tumors"), step=25) if one.fold not in OUTLINE_FOLDS]
    proposed = [from_calipers(one.image, calipers_mm(one.image, one.mask), "MR") for one in unseen]
    assert (
        np.median([dice(one.image, mask, one.mask) for one, mask in zip(unseen, proposed, strict=True)])
        > 0.86
    )
