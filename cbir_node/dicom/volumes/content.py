"""What slices hold, apart from their UIDs: the scale of their values, and a fingerprint of it all."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xxhash
from numpy.typing import NDArray

from cbir_node.dicom.files.instances import Instance
from cbir_node.dicom.files.pixels import stored_frames
from cbir_node.dicom.volumes.frames import Frame
from cbir_node.dicom.volumes.pet.suv import suv_inputs, value_mapping
from cbir_node.errors import NotEligible
from cbir_node.imaging.cores import in_parallel

_PHILIPS_MR_SCALE = 0x2005100E
_PLANE_DIGESTS: WeakKeyDictionary[Instance, dict[int, bytes]] = WeakKeyDictionary()
"""Noted whenever a frame is decoded, so that `pixel_digest` need not decode it again."""


def decode_each(frames: Sequence[Frame], use: Callable[[int, NDArray[np.integer[Any]]], object]) -> None:
    """Call `use` with each frame's place in `frames` and its stored values, on any core and in any order."""
    places: dict[Instance, dict[int, int]] = defaultdict(dict)
    for place, frame in enumerate(frames):
        places[frame.instance][frame.index] = place

    def decode(instance: Instance) -> None:
        digests = _PLANE_DIGESTS.setdefault(instance, {})
        for index, stored in stored_frames(instance, places[instance]):
            digests[index] = xxhash.xxh3_128_digest(np.ascontiguousarray(stored).data)
            use(places[instance][index], stored)

    in_parallel(decode, places)


def rescale(frame: Frame) -> tuple[float, float]:
    """Return the slope and intercept that turn stored values into HU, the PET's own units or MR values."""
    tags, modality, keywords = frame.tags, frame.instance.modality, ("RescaleSlope", "RescaleIntercept")
    if modality == "PT" and (mapping := value_mapping(tags)):
        tags, keywords = mapping, ("RealWorldValueSlope", "RealWorldValueIntercept")
    slope, intercept = map(tags.number, keywords)
    if modality != "MR" and (slope is None or not 0 < slope < 1e12):
        raise NotEligible(
            f"{keywords[0]} of image {frame.instance.uid} is missing or is not a positive number."
        )
    slope, intercept = slope or 1.0, intercept or 0.0
    if (
        modality == "MR"
        and "PHILIPS" in tags.text("Manufacturer").upper()
        and (own := tags.number(_PHILIPS_MR_SCALE))
    ):
        # Philips' rescale is for display. Its private one is comparable between slices and series.
        return 1 / own, intercept / (slope * own)
    return slope, intercept


def fingerprints(frames: Sequence[Frame]) -> list[bytes]:
    """Compute one digest for each frame. Two are equal where the frames would load to the same values."""
    digests = [b""] * len(frames)

    def note(place: int, stored: NDArray[np.integer[Any]]) -> None:
        digest = hashlib.sha256(repr((rescale(frames[place]), suv_inputs(frames[place].tags))).encode())
        digest.update(np.ascontiguousarray(stored).data)
        digests[place] = digest.digest()

    decode_each(frames, note)
    return digests


def pixel_digest(frames: Sequence[Frame]) -> str:
    """Hash the stored values alone, so that a copy under another patient, order or syntax hashes alike."""
    unread = [frame for frame in frames if frame.index not in _PLANE_DIGESTS.get(frame.instance, ())]
    decode_each(unread, lambda *_: None)
    planes = sorted(_PLANE_DIGESTS[frame.instance][frame.index] for frame in frames)
    return xxhash.xxh3_128_hexdigest(b"".join(planes))
