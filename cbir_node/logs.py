"""Logging that never names a patient."""

import logging
import traceback

_QUIET = {
    # These log identifiers and header values, even in their errors.
    "pydicom": logging.CRITICAL,
    "pynetdicom": logging.CRITICAL,
    "highdicom": logging.CRITICAL,
    "py.warnings": logging.CRITICAL,
}


def configure_logging(level: str) -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s", force=True)
    logging.captureWarnings(True)
    logging.getLogger("cbir_node").setLevel(level.upper())
    for name, own_level in _QUIET.items():
        logging.getLogger(name).setLevel(own_level)


def where(error: BaseException) -> str:
    """An unforeseen error's type and stack. Its message is left out, since it may quote a header."""
    return f"{type(error).__name__}\n{''.join(traceback.format_tb(error.__traceback__))}".rstrip()
