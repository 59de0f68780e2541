import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from cbir_node.imaging.coarsening import block_means, coarsened
from cbir_node.imaging.cores import using_cores
from cbir_node.imaging.itk import resample_by_itk
from cbir_node.imaging.resampling import resample
from cbir_node.imaging.volume import Grid, Volume


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.int32, bool])
@pytest.mark.parametrize("degrees", [0, 25])
def test_resampling_agrees_with_itk(dtype, degrees):
    rng = np.random.default_rng(degrees)
    for _ in range(20):
        shape, wanted = (tuple(rng.integers(1, 20, 3).tolist()) for _ in range(2))
        own = Grid.axial(shape, rng.uniform(0.5, 3, 3), rng.uniform(-3, 3, 3))
        volume = Volume(
            (rng.integers(0, 3, shape) + 2**30 * (dtype == np.int32)).astype(dtype), own.index_to_patient_mm
        )
        volume = volume.cropped(tuple(slice(None, None, step) for step in rng.choice([1, 1, -1], 3)))
        turn = np.eye(4)
        turn[:3, :3] = Rotation.from_rotvec(degrees * rng.uniform(-1, 1, 3), degrees=True).as_matrix()
        upright = Grid.axial(wanted, rng.uniform(0.5, 3, 3), rng.uniform(-6, 3, 3))
        grid = Grid(wanted, turn @ upright.index_to_patient_mm)
        result = resample(volume, grid, outside=1).values
        assert result.dtype == dtype
        np.testing.assert_allclose(result, resample_by_itk(volume, grid, 1).values, rtol=0, atol=1e-5)


def test_more_cores_give_the_same_bits():
    values = np.random.default_rng(0).random((40, 50, 60), np.float32)
    volume, grid = Volume(values, np.eye(4)), Grid.axial((90, 80, 70), 0.6, 0)
    with using_cores(3):
        spread = resample(volume, grid).values
    assert np.array_equal(spread, resample(volume, grid).values)


@pytest.mark.parametrize("slices", [28, 29, 30])
def test_blocks_that_have_the_coarse_step_are_not_blurred_again(slices):
    values = np.random.default_rng(0).random((slices, 6, 6), np.float32)
    fine = Volume(values, Grid.axial(values.shape, 1, (0, 0, 0)).index_to_patient_mm)
    np.testing.assert_allclose(
        coarsened(fine, 3, outside=0).values, block_means(fine, (3, 3, 3)).values, atol=1e-6
    )
