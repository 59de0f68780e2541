"""Lists what is found in the eleven real chests, and how steady it is: python -m benchmarks.chest.real"""

import time

import numpy as np

from cbir_node.analyses.chest.anatomy import find_anatomy
from cbir_node.analyses.chest.masses import LEAST_CONFIDENCE, Opacity, find_opacities
from cbir_node.imaging.diameters import axial_diameters_mm
from cbir_node.imaging.volume import Volume
from testkit.chest_scans import PATIENTS, PET_CT, chest_ct, left_out_thrice, through_circle

_LISTED_FROM = 0.5


def overlapping_slices(ct: Volume) -> Volume:
    """Interpolate to a third of the step, which leaves the thickness as it was."""
    values = np.empty((3 * len(ct.values) - 2, *ct.values.shape[1:]), np.float32)
    values[::3] = ct.values
    for third in (1, 2):
        values[third::3] = ct.values[:-1] + np.diff(ct.values, axis=0) * (third / 3)
    return Volume(values, ct.index_to_patient_mm @ np.diag([1 / 3, 1, 1, 1]))


def center_mm(opacity: Opacity) -> np.ndarray:
    return opacity.mask.grid.to_patient(np.argwhere(opacity.mask.values).mean(axis=0))


def report(patient: str, variant: str, ct: Volume) -> list[Opacity]:
    start = time.process_time()
    anatomy = find_anatomy(ct, left_out_thrice(patient))
    opacities = find_opacities(ct, anatomy, _LISTED_FROM)
    print(f"{patient}, {variant}: {time.process_time() - start:.1f} s. {anatomy.coverage.sentence}")
    for each in opacities:
        kind = "mass" if each.confidence >= LEAST_CONFIDENCE else "not reported"
        kind = "widespread" if each.widespread else kind
        print(
            f"    {kind} {each.confidence:.2f} at {center_mm(each).round()}, {anatomy.lobe_of(each.mask)}, "
            f"{axial_diameters_mm(each.mask)[0]:.0f} mm, {each.mask.values.sum() * ct.grid.voxel_ml:.1f} ml",
            flush=True,
        )
    return [each for each in opacities if each.confidence >= LEAST_CONFIDENCE]


def main() -> None:
    for patient in (*PATIENTS, PET_CT):
        kernel = int(patient.startswith("Lung_Dx"))
        if kernel:
            report(patient, "sharp kernel", chest_ct(patient))
        ct = chest_ct(patient, kernel)
        if found := report(patient, "as it is", ct):
            side = np.sign(center_mm(found[0])[0] - ct.grid.bounds_mm[:, 0].mean())
            report(patient, "rounded to 16 HU", ct.with_values(np.rint(ct.values / 16) * 16))
            report(patient, "220 mm field of view", through_circle(ct, 220, 35 * side, 20))
            report(patient, "overlapping slices", overlapping_slices(ct))


if __name__ == "__main__":
    main()
