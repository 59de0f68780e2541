"""Turns a volume into the bytes that a row holds, and back."""

import io

import numpy as np

from cbir_node.imaging.volume import Volume


def pack(volume: Volume) -> bytes:
    file = io.BytesIO()
    np.savez_compressed(file, values=volume.values, geometry=volume.index_to_patient_mm)
    return file.getvalue()


def unpack(content: bytes) -> Volume:
    with np.load(io.BytesIO(content), allow_pickle=False) as arrays:
        return Volume(arrays["values"], arrays["geometry"])
