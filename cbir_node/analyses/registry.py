"""The analyses that the node runs."""

from cbir_node.analyses.brain.analysis import Brain
from cbir_node.analyses.contract import Analysis
from cbir_node.analyses.nodule.analysis import Nodule
from cbir_node.analyses.thorax.analysis import Thorax
from cbir_node.settings import Settings


def analyses(settings: Settings) -> tuple[Analysis, ...]:
    """In order of precedence: a study goes to the first that takes it."""
    return Thorax(), Brain(settings.brain.atlas, settings.brain.template), Nodule()
