"""The scripts, styles and icon. Their address holds a hash of them, so a browser may keep them for good."""

from pathlib import Path

import xxhash

STATIC_FOLDER = Path(__file__).with_name("static")
STATIC_ADDRESS = "/static/" + xxhash.xxh3_64_hexdigest(
    b"".join(path.read_bytes() for path in sorted(STATIC_FOLDER.rglob("*.*")))
)
