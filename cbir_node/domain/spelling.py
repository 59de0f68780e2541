"""Reduces names and numbers to plain words, so that they are found however they are typed."""

import re
import unicodedata

from anyascii import anyascii


def plain_words(text: str) -> list[str]:
    """Split a text into words of lower-case ASCII, without accents or apostrophes."""
    return re.findall(r"[a-z0-9]+", re.sub(r"['`]", "", anyascii(text)).lower())


def search_words(name: str, accession: str, patient_id: str) -> str:
    """Give the words by which a study is found, each between spaces. A number is one word."""
    numbers = ("".join(plain_words(number)) for number in (accession, patient_id))
    return f" {' '.join([*plain_words(name), *numbers])} "


def without_accents(text: str) -> str:
    """Drop the accents of Latin, Greek and Cyrillic letters, and give each letter its plain form."""
    return re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
