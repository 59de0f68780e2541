"""Reads a label as people and coding systems spell it, through a table that a site can extend."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from cbir_node.domain.spelling import without_accents

_LOBES = ("right upper", "right middle", "right lower", "left upper", "left lower")
_STAGE = re.compile(
    r"(?P<word>(?:uicc|ajcc)?(?:stage|stadium|stade|estadio|stadio)|uicc|ajcc)?[cp]?"
    r"(?P<number>iv|i{1,3}|[1-4])(?P<rest>a[1-3]?|b|c)?"
)
_ROMAN = {"1": "i", "2": "ii", "3": "iii", "4": "iv"}


class Synonyms:
    """The shipped table, under a site's own spellings for each category."""

    def __init__(self, site: Mapping[str, Sequence[str]]) -> None:
        shipped = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
        self._tables = _Table(site), _Table(shipped)

    def category(self, typed: str, categories: Sequence[str]) -> str | None:
        """Find the narrowest category that the whole text stands for. None unless there is just one."""
        if typed in categories:
            return typed
        meanings, seen = {_key(typed)}, set[str]()
        while meanings:
            if found := {category for category in categories if _key(category) in meanings}:
                return found.pop() if len(found) == 1 else None
            seen |= meanings
            meanings = {wider for key in meanings for wider in self._wider(key)} - seen
        return None

    def lobe(self, typed: str) -> str | None:
        """Read a lung lobe, such as "RUL" or "upper lobe, right", as findings name it: "right upper"."""
        words = [
            word for word in re.findall(r"\w+", typed.casefold()) if word not in ("lobe", "lung", "of", "the")
        ]
        whole = self.category(" ".join(words), _LOBES) or self.category(" ".join(reversed(words)), _LOBES)
        if whole or len(words) < 2:
            return whole
        # A column of its own may repeat the side, as in "right RUL".
        rest = self.category(" ".join(words[1:]), _LOBES)
        return rest if rest and rest.startswith(words[0]) else None

    def _wider(self, key: str) -> set[str]:
        """Return the categories that a spelling stands for.

        A site's meaning of a spelling replaces the shipped one.
        """
        site, shipped = self._tables
        return site.meanings(key) or shipped.meanings(key)


class _Table:
    def __init__(self, spellings: Mapping[str, Sequence[str]]) -> None:
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._codes: list[tuple[re.Pattern[str], str]] = []
        for category, own in spellings.items():
            for key in map(_key, own):
                if "#" in key or "*" in key:
                    pattern = re.escape(key).replace(r"\#", r"\d").replace(r"\*", r"\d*")
                    self._codes.append((re.compile(pattern), _key(category)))
                else:
                    self._exact[key].add(_key(category))

    def meanings(self, key: str) -> set[str]:
        """Return the categories that list a spelling, leaving out any that holds another of them."""
        found = self._exact.get(key) or {category for code, category in self._codes if code.fullmatch(key)}
        return found - {wider for category in found for wider in self._exact.get(category, ())}


@lru_cache(maxsize=4096)
def _key(text: str) -> str:
    """Reduce a text to what tells spellings apart. A question mark stays, and so fits nothing."""
    plain = without_accents(text).casefold()
    plain = re.sub(r"[\s_'\u2019]|(?<=\w)[-\u2010-\u2013](?=\w)|\.\s*$", "", plain)
    plain = re.sub(
        r"^([a-z]\d\d)\.(?=[\d*#-])-?|^m(?=\d{4}/)", r"\1", plain
    )  # C34.1 is C341, M8140/3 is 8140/3
    stage = _STAGE.fullmatch(plain)
    # A bare digit is as likely a site's own code for something else.
    if stage and (stage["word"] or stage["rest"] or not stage["number"].isdigit()):
        return f"stage{_ROMAN.get(stage['number'], stage['number'])}{stage['rest'] or ''}"
    return plain
