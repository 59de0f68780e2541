"""python -m benchmarks.brain.invariance

Each IXI head again: stored in another orientation, turned by 15 degrees, and as from another scanner. Does it
keep its volumes, and does it find its own first scan before the other heads as they were scanned again?
"""

import numpy as np

from testkit.brain_changes import rescanned, turned
from testkit.brain_measures import best_match, volume_change
from testkit.data import real_data
from testkit.heads import analyzed, ixi_heads, restacked

_CHANGES = {
    "restacked": lambda t1, index: restacked(t1),
    "turned": lambda t1, index: turned(t1, np.roll([15 if index % 2 else -15, 0, 0], index % 3)),
    "rescanned": rescanned,
}


def main() -> None:
    heads = ixi_heads(real_data("brain-mr-ixi"))
    firsts = [analyzed("MR", head.t1).cases[0] for head in heads]
    for name, change in _CHANGES.items():
        again = [analyzed("MR", change(head.t1, index)).cases[0] for index, head in enumerate(heads)]
        changes = [volume_change(first, case) for first, case in zip(firsts, again, strict=True)]
        found = sum(
            best_match(case, [*again[:i], firsts[i], *again[i + 1 :]]) == i for i, case in enumerate(again)
        )
        print(
            f"{name}: volumes change by {min(changes):.1%} to {max(changes):.1%};",
            f"{found} of {len(heads)} find themselves",
        )


if __name__ == "__main__":
    main()
