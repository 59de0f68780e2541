"""Packs a report's files for the catalog, in zlib's format. zlib-ng is three times as quick as zlib."""

import imagecodecs


def deflate(content: bytes) -> bytes:
    return bytes(imagecodecs.zlibng_encode(content, level=2))


def inflate(deflated: bytes) -> bytes:
    return bytes(imagecodecs.zlibng_decode(deflated))
