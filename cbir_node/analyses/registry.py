"""The analyses that the node runs. No other module outside an analysis's folder knows its name."""

from typing import TYPE_CHECKING

from pydantic import BaseModel

from cbir_node.analyses.brain.declaration import BRAIN
from cbir_node.analyses.declaration import Declaration
from cbir_node.analyses.lesion.declaration import LESION
from cbir_node.analyses.nodule.declaration import NODULE
from cbir_node.analyses.thorax.declaration import THORAX
from cbir_node.domain.quantities import QUANTITIES, Quantity

if TYPE_CHECKING:
    from cbir_node.analyses.contract import Analysis

DECLARATIONS = {one.name: one for one in (THORAX, BRAIN, NODULE, LESION)}
"""In the order in which they run, and in which a report lists their findings."""


def analyses(settings: BaseModel) -> dict[str, "Analysis"]:
    """Import and make every analysis, each with its own section of the settings."""
    return {name: one.load(_section(one, settings)) for name, one in DECLARATIONS.items()}


def quantities() -> dict[str, Quantity]:
    """Collect everything that any analysis measures, by key."""
    return QUANTITIES | {key: own for one in DECLARATIONS.values() for key, own in one.quantities.items()}


def _section(declaration: Declaration, settings: BaseModel) -> BaseModel | None:
    model = declaration.settings
    return getattr(settings, declaration.name, model() if model else None)
