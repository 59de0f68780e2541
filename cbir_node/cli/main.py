"""The entry point: how the process is set up, and how errors end."""

import gc
import os
import sys

from cbir_node.errors import Refused, Unavailable

# Workers are the unit of parallelism. One thread in each also makes every sum repeatable.
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")


def run() -> None:
    gc.disable()  # imports make no garbage, and looking for it among them slows every command
    from cbir_node.cli.app import app
    from cbir_node.cli.display import complain
    from cbir_node.logs import configure_logging

    gc.freeze()
    gc.enable()
    os.umask(0o077)
    for variable in _ONE_THREAD:
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # looking for them opens every installed package
    configure_logging("warning")
    try:
        app(prog_name="cbir-node")
    except (Refused, Unavailable) as error:
        complain(error)
        sys.exit(1)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        sys.exit(1)
    finally:
        gc.freeze()  # so that the exit does not look through every imported object
