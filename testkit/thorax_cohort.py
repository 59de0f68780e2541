"""A seeded cohort with known truth. Two studies are similar when their `Pattern`s are equal.

That is: the tumor's side, its site, and whether there are no nodes, nodes on its side only, or a node on
the other side. With 24 equally common patterns, a random ranking scores 0.04.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from cbir_node.demo.phantoms.chest import OUTWARD
from cbir_node.demo.phantoms.chest_drawing import draw_chest
from cbir_node.demo.phantoms.chest_lesions import NODES, SITES, Pattern
from cbir_node.demo.phantoms.chest_study import ChestStudy, simulate
from testkit.real_chests import SEEN, real_chest

PATTERNS = tuple(Pattern(*choice) for choice in product(OUTWARD, SITES, NODES))
FITTING, CROWDS, TEST = 1, (11, 12, 13, 14), 7
"""Seeds. The shipped models are fitted on the first two. The rules were worked out on 2 to 6, and 8."""


@dataclass(frozen=True, slots=True)
class Entry:
    """All that it takes to make one study."""

    seed: int
    number: int
    pattern: Pattern | None
    real: str | None = None
    """The real chest that it is made from."""
    visit: int = 0

    @property
    def patient(self) -> str:
        """Studies that are made from one chest count as one patient."""
        return self.real or f"SYNTHETIC-{self.number}"

    @property
    def label(self) -> str | None:
        return self.pattern and f"{self.pattern.side} {self.pattern.site}, nodes {self.pattern.nodes}"

    @property
    def accession(self) -> str:
        return f"T{self.number:04d}V{self.visit}"

    def again(self) -> "Entry":
        return replace(self, visit=self.visit + 1)

    def make(self, more_nodes: int = 0) -> ChestStudy:
        rng = np.random.default_rng([self.seed, self.number])
        chest = real_chest(self.real) if self.real else draw_chest(rng, 2.5)
        return simulate(chest, self.pattern, rng, visit=self.visit, more_nodes=more_nodes)


def cohort(seed: int, *, per_pattern: int, normals: int, real_normals: int | None = None) -> list[Entry]:
    """Synthetic patients, and unless `real_normals` is None, every pattern once in each real chest."""
    plans: list[tuple[Pattern | None, str | None]] = [
        (p, None) for p in [*PATTERNS * per_pattern, *[None] * normals]
    ]
    if real_normals is not None:
        plans += [(pattern, name) for name in SEEN for pattern in [*PATTERNS, *[None] * real_normals]]
    return [Entry(seed, number, pattern, real) for number, (pattern, real) in enumerate(plans)]
