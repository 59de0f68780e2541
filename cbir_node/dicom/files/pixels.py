"""Stored pixel values, from every transfer syntax that the node reads."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import get_j2k_parameters

from cbir_node.dicom.files.encodings import Inflated
from cbir_node.dicom.files.instances import JPEG_XL, JPEG_XL_LOSSLESS, RAW_SYNTAXES, Instance
from cbir_node.errors import NotEligible
from cbir_node.extents import Extent

_Decoder = Callable[[bytes, np.dtype[Any]], NDArray[Any]]


def _rle(frame: bytes, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype), dtype)


def _codec(name: str) -> _Decoder:
    """Make a decoder that looks its codec up when it is used.

    imagecodecs loads each codec's library on demand.
    """
    return lambda frame, _: getattr(imagecodecs, f"{name}_decode")(frame)


_LOSSLESS_DECODERS: dict[uid.UID, _Decoder] = {
    uid.RLELossless: _rle,
    uid.JPEGLosslessSV1: _codec("jpeg8"),
    uid.JPEGLossless: _codec("jpeg8"),
    uid.JPEGLSLossless: _codec("jpegls"),
    uid.JPEG2000Lossless: _codec("jpeg2k"),
    uid.HTJ2KLossless: _codec("jpeg2k"),
    uid.HTJ2KLosslessRPCL: _codec("jpeg2k"),
    JPEG_XL_LOSSLESS: _codec("jpegxl"),
}
_LOSSY_DECODERS: dict[uid.UID, _Decoder] = {
    uid.JPEG2000: _codec("jpeg2k"),
    uid.HTJ2K: _codec("jpeg2k"),
    uid.JPEGLSNearLossless: _codec("jpegls"),
    JPEG_XL: _codec("jpegxl"),
    uid.JPEGExtended12Bit: _codec("jpeg8"),
    uid.JPEGBaseline8Bit: _codec("jpeg8"),
}
_DECODERS = _LOSSLESS_DECODERS | _LOSSY_DECODERS
_NATIVE_SYNTAXES = (*RAW_SYNTAXES, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
TRANSFER_SYNTAXES = (*_NATIVE_SYNTAXES, *_DECODERS)
"""Those that are read, in order of preference. A sender can always fall back to the first two."""


def stored_shape(instance: Instance) -> tuple[int, int, int]:
    """Return (frames, rows, columns).

    Raises `NotEligible` unless the header shows gray pixels that can be decoded.
    """
    tags = instance.tags
    frames = int(tags.number("NumberOfFrames") or 1)
    rows, columns, bits = (int(tags.number(key) or 0) for key in ("Rows", "Columns", "BitsAllocated"))
    if instance.syntax not in TRANSFER_SYNTAXES:
        raise NotEligible(f"The transfer syntax {instance.syntax.name} is not read. Send it uncompressed.")
    if min(frames, rows, columns) < 1 or bits not in (8, 16, 32) or tags.number("SamplesPerPixel") != 1:
        raise NotEligible("Rows, Columns, BitsAllocated and SamplesPerPixel do not describe a gray image.")
    # No syntax spends less than a few bytes on a frame, so this also bounds a false frame count.
    least_bytes = frames * (rows * columns * bits // 8 if instance.syntax in _NATIVE_SYNTAXES else 16)
    if instance.pixels is None or instance.pixels.length < least_bytes:
        raise NotEligible(f"The pixel data of image {instance.uid} are cut short. Send it again.")
    return frames, rows, columns


def stored_values(instance: Instance) -> NDArray[np.integer[Any]]:
    """Decode the pixels as (frames, rows, columns), before any rescaling."""
    return np.stack([plane for _, plane in stored_frames(instance, range(stored_shape(instance)[0]))])


def stored_frames(instance: Instance, wanted: Collection[int]) -> Iterator[tuple[int, NDArray[Any]]]:
    """Decode some of an instance's frames, one at a time. Each comes with its index, the lowest first."""
    count, *shape = stored_shape(instance)
    tags, pixels, syntax = instance.tags, instance.pixels, instance.syntax
    assert pixels is not None
    allocated = int(tags.number("BitsAllocated") or 0)
    dtype = np.dtype(f"<{'i' if tags.number('PixelRepresentation') else 'u'}{allocated // 8}")
    bits = int(tags.number("BitsStored") or allocated)
    if syntax in _NATIVE_SYNTAXES:
        as_sent = dtype.newbyteorder(">" if syntax == uid.ExplicitVRBigEndian else "<")
        for index, content in _native_frames(pixels, sorted(wanted), math.prod(shape) * dtype.itemsize):
            values = np.frombuffer(content, as_sent).reshape(shape)
            yield index, _from_low_bits(values.astype(dtype, copy=False), bits)
        return
    try:
        frames = generate_frames(pixels.read(), number_of_frames=count)
        for index in range(max(wanted) + 1):
            frame = next(frames)
            if index in wanted:
                yield index, _decode(frame, syntax, dtype, bits).reshape(shape)
    except MemoryError:
        raise
    except Exception as error:  # each codec has its own type, and pydicom adds more
        raise NotEligible(f"The {syntax.name} data of image {instance.uid} are damaged.") from error


def _native_frames(pixels: Extent | Inflated, indices: list[int], size: int) -> Iterator[tuple[int, bytes]]:
    if isinstance(pixels, Extent):
        return ((index, Extent(pixels.path, pixels.offset + index * size, size).read()) for index in indices)
    whole = pixels.read()
    return ((index, whole[index * size : (index + 1) * size]) for index in indices)


def _decode(frame: bytes, syntax: uid.UID, dtype: np.dtype[Any], bits: int) -> NDArray[Any]:
    if syntax in uid.JPEG2000TransferSyntaxes:
        precision = get_j2k_parameters(frame).get("precision", bits)
        assert isinstance(precision, int)
        bits = min(bits, precision)
    return _from_low_bits(_DECODERS[syntax](frame, dtype).astype(dtype, copy=False), bits)


def _from_low_bits(values: NDArray[Any], bits: int) -> NDArray[Any]:
    """Drop the unused high bits. For signed values that restores the sign, which JPEG does not know."""
    unused = values.dtype.itemsize * 8 - bits
    return (values << unused) >> unused if 0 < unused < values.dtype.itemsize * 8 else values
