"""Reads where in the body a text or a code puts a diagnosis."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from cbir_node.domain.spelling import without_accents

_SIDES = {
    "right": r"right|rt|rechts|recht[ens]+|droite?|r[uml]l",
    "left": r"left|lt|links|link[ens]+|gauche|l[ul]l|lingular?",
}
_LEVELS = {
    "upper": r"upper|[rl]ul|lingular?|apex|apical|\w*oberlappen\w*|lobe superieur",
    "middle": r"middle|rml|\w*mittellappen\w*|lobe moyen",
    "lower": r"lower|[rl]ll|base|basal|basilar|\w*unterlappen\w*|lobe inferieur",
}
_BOTH_SIDES = r"bilateral\w*|both|beidseit\w*|beid\w+|contralateral|opposite|other (side|lung)"
_LUNG = (
    r"lungs?|lungen?\w*|\w*pulmona\w+|poumons?|\w*bronch\w+|(upper|middle|lower) lobe\w*|r[uml]l|l[ul]l"
    r"|lingular?|\w*(ober|mittel|unter)lappen\w*|lobe (superieur|moyen|inferieur)|n?sclc|non-?small[- ]cell"
)
_OTHER_ORGANS = (
    r"adrenals?|anal|axill\w+|bladder|bones?|bowel|brain|breasts?|cerebr\w+|cervi\w+|colo(n|nic|rectal)"
    r"|cutaneous|duct(al)?|endometri\w+|o?esophag\w+|femur|gallbladder|gastric|hepat\w+|humer\w+|kidneys?"
    r"|laryn\w+|liver|mamma\w*|mediastin\w+|neck|nodal|nodes?|omentum|osseous|ovar\w+|pancrea\w+|parotid"
    r"|periton\w+|pleural? (fluid|effusion|biopsy)|prostat\w+|rect(um|al)|renal|ribs?|sigmoid|skin|spine"
    r"|splee?n\w*|station|stomach|testi\w+|thym\w+|thyroid|tongue|tonsil\w*|urotheli\w+|uter\w+|vertebra\w*"
    r"|arm|leg|thigh|scalp|eyelid|lip|quadrant|chest wall|basal cell|lymphadenopathy|adenopathy"
    r"|leber\w*|niere\w*|nebenniere\w*|kolon\w*|rektum\w*|magen\w*|schilddruse\w*|haut|lymphknoten\w*"
    r"|sein|foie|rein|peau|ganglions?"
)
_TOPOGRAPHY = re.compile(r"([cd]\d\d)\.?(\d?)(\d?)[-*]?\s*g?\s*([rl]?)\s*g?")
_LUNG_CODES = ("c34", "c780", "d022", "d143", "d381")
_SPREAD_CODES = ("c77", "c78", "c79", "c80")
"""Secondary and unknown sites, which go with a cancer of any organ."""


@dataclass(frozen=True, slots=True)
class Place:
    """The sides and the lobes' levels that were named. Empty sets leave the place open."""

    sides: frozenset[str] = frozenset()
    levels: frozenset[str] = frozenset()
    names_lung: bool = False
    names_other_organ: bool = False

    def __or__(self, other: "Place") -> "Place":
        return Place(
            self.sides | other.sides,
            self.levels | other.levels,
            self.names_lung or other.names_lung,
            self.names_other_organ or other.names_other_organ,
        )

    @property
    def is_stated(self) -> bool:
        return bool(self.sides or self.levels)

    @property
    def is_single(self) -> bool:
        return len(self.sides) <= 1 and len(self.levels) <= 1

    def fits(self, attributes: Mapping[str, str]) -> bool:
        """Tell whether this is one place, and nothing known of a finding speaks against it."""
        lobe_side, _, level = attributes.get("lobe", "").partition(" ")
        side = lobe_side or attributes.get("side", "")
        return self.is_single and (not side or self.sides <= {side}) and (not level or self.levels <= {level})


def plain(text: str) -> str:
    """Give a text in lower case, without accents, and with single spaces."""
    letters = without_accents(text).casefold()
    return " ".join(re.sub(r"[\u2010-\u2015]", "-", letters).replace("\u2019", "'").split())


def names(pattern: str, text: str) -> bool:
    """Tell whether a plain text has one of these whole words."""
    return re.search(rf"\b(?:{pattern})\b", text) is not None


def place_in(text: str) -> Place:
    """Read every place that a plain text names."""
    text = re.sub(r"\b([rl])\.? (?=upper|middle|lower|lung)|^([rl])$", r"\1\2t ", text)
    sides = {side for side, words in _SIDES.items() if names(f"{words}|{_BOTH_SIDES}", text)}
    levels = {level for level, words in _LEVELS.items() if names(words, text)}
    if "middle" in levels:
        sides.add("right")
    return Place(frozenset(sides), frozenset(levels), names(_LUNG, text), names(_OTHER_ORGANS, text))


def place_of_codes(values: Iterable[str]) -> Place:
    """Read the site from ICD-10 and ICD-O codes, and from the words among these values."""
    place = Place()
    for value in map(plain, values):
        code = _TOPOGRAPHY.fullmatch(value.partition(" - ")[0]) or _TOPOGRAPHY.fullmatch(value.split(" ")[0])
        place |= place_in(value) | (_place_of_code(*code.groups()) if code else Place())
    return place


def _place_of_code(block: str, fourth: str, fifth: str, letter: str) -> Place:
    if not (block + fourth).startswith(_LUNG_CODES):
        is_tumor = block < "d49" and block not in _SPREAD_CODES
        return Place(names_other_organ=is_tumor)
    level = {"1": "upper", "2": "middle", "3": "lower"}.get(fourth) if block == "c34" else None
    side = {"1": "right", "2": "left", "r": "right", "l": "left"}.get(fifth or letter)  # ICD-10-CM and -GM
    sides = {side, "right" if level == "middle" else None}
    return Place(frozenset(filter(None, sides)), frozenset(filter(None, [level])), names_lung=True)
