"""Damages bytes by a seed, and checks that each damaged input gives a result or a refusal in good time."""

import os
import random
import warnings
from collections import Counter
from collections.abc import Callable, Sequence

from cbir_node.errors import Refused

_MOST_CPU_SECONDS = 5
_NASTY = (
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\\",
    b"-",
    b"nan ",
    b"1e99",
    b"0",
    b'"',
    b"\n",
    b"SQ",
)


def mutated(content: bytes, rng: random.Random) -> bytes:
    result = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        place = rng.randrange(len(result) or 1)
        piece = rng.choice((rng.choice(_NASTY), rng.randbytes(1), rng.randbytes(2)))
        removed = rng.choices((len(piece), 0, rng.randint(1, 60), len(result)), (12, 1, 1, 1))[0]
        result[place : place + removed] = piece
    return bytes(result)


def run_trials(
    kinds: Sequence[Callable[[random.Random], None]], count: int, seed: int, *, warm_up: int = 0
) -> Counter[str]:
    """Count the results and refusals of each kind of trial. Any other error is raised, with its seed.

    A trial's time includes that of its child processes. The first `warm_up` trials may be slow, since they
    compile kernels.
    """
    outcomes = Counter[str]()
    for number in range(seed, seed + count):
        kind, began = kinds[number % len(kinds)], sum(os.times()[:4])
        try:
            with warnings.catch_warnings(action="ignore"):
                kind(random.Random(number))
            outcomes[f"{kind.__name__} result"] += 1
        except Refused:
            outcomes[f"{kind.__name__} refused"] += 1
        except Exception as error:
            error.add_note(f"Repeat it with --seed {number} --count 1.")
            raise
        is_quick = sum(os.times()[:4]) - began < _MOST_CPU_SECONDS
        assert is_quick or number < seed + warm_up, f"Trial {number} was slow."
    return outcomes
