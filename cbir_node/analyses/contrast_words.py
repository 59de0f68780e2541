"""What a series' headers say about a contrast agent, in the words that scanners and sites use."""

import re

from cbir_node.domain.study import Series

_CONTRAST = r"GAD|[CK]ONTRAST|DOTAREM|造影|增强|(?<![A-Z])(GD|CE|KM|MDC|CM|INJ)(?![A-Z])"
_TREATMENT = r"[ _-]?(OP|SURG|TREAT|THER|CHEMO|RAD|RT|BIOP)"
_AFTER = re.compile(
    rf"\+ ?(C|GD|K)|C ?\+|POST(?!ER|{_TREATMENT})|ARTERIAL|PORTAL|VENOUS"
    rf"|(?<![A-Z])T1W?CE?(?![A-Z])|{_CONTRAST}"
)
_BEFORE = re.compile(
    rf"(?<![A-Z])(PRE(?![PS]|{_TREATMENT})|NATIV|PLAIN|UNENHANCED"
    rf"|(NON?|W/?O|WITHOUT|OHNE|SANS|SIN|SENZA)[ _-]*(I\.?V\.?[ _-]*)?($|{_CONTRAST}))"
)


def stated_contrast(series: Series) -> bool | None:
    """Tell whether an agent was given before the series. None where the headers are silent.

    Scanners copy the agent to every series of a study, so a description that says "pre" counts more.
    """
    if _BEFORE.search(series.description.upper()):
        return False
    return True if _AFTER.search(series.description.upper()) else series.has_contrast_agent
