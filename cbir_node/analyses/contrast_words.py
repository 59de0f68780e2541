"""What a series' description says about a contrast agent, in the words that scanners and sites use."""

import re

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


def is_before_contrast(description: str) -> bool:
    return bool(_BEFORE.search(description.upper()))


def is_after_contrast(description: str) -> bool:
    """Tell whether a description names an agent. Ask `is_before_contrast` first: "without" names one too."""
    return bool(_AFTER.search(description.upper()))
