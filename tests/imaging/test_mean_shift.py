import numpy as np

from cbir_node.imaging.mean_shift import cluster, mean_shift, superimpose
from cbir_node.imaging.peaks import find_hills


def _plain_mode(image, mask, y, x, radius, bandwidth):
    value = image[y, x]
    rows, columns = np.indices(image.shape)
    for _ in range(5):
        near = (
            mask & (np.maximum(abs(rows - y), abs(columns - x)) <= radius) & (abs(image - value) <= bandwidth)
        )
        shift = image[near].mean() - value
        value, y, x = value + shift, y + round((rows[near] - y).mean()), x + round((columns[near] - x).mean())
        if abs(shift) <= bandwidth / 8:
            break
    return value


def test_the_kernel_is_plain_mean_shift():
    rng = np.random.default_rng(0)
    image, mask = rng.normal(size=(14, 17)).astype(np.float32), rng.random((14, 17)) < 0.9
    expected = [_plain_mode(image, mask, y, x, 3, 1.0) for y, x in np.argwhere(mask)]
    np.testing.assert_allclose(mean_shift(image[None], mask[None], 3, 1.0)[0][mask], expected, atol=1e-4)


def test_noisy_halves_of_two_images_superimpose_to_quarters():
    y, x = np.indices((2, 20, 20))[1:]
    noise, mask = np.random.default_rng(0).normal(0, 8, y.shape), np.ones(y.shape, dtype=bool)
    first, second = (cluster(200.0 * (axis >= 10) + noise, mask, 3, 50) for axis in (y, x))
    both = superimpose(first, second)
    assert (first.max(), both.max()) == (4, 8)
    assert np.all(np.bincount(both.ravel())[1:] == 100)


def test_only_a_deep_valley_parts_two_peaks():
    profile = np.array([0, 4, 10, 7, 8, 2, 6, 3, 0, 0, 2.5, 0], dtype=np.float32)
    hills = find_hills(profile[None, None], 0.5, depth=1, share=0.5, base=1)
    assert hills.peaks[:, 2].tolist() == [2, 6, 10]
    assert hills.saddles.tolist() == [0.5, 2, 0.5]
    assert hills.labels.ravel().tolist() == [0, 1, 1, 1, 1, 1, 2, 2, 0, 0, 3, 0]
