"""Damaged and oversized input gives a result or a refusal."""

import pytest

from cbir_node.domain.history import MOST_LETTERS
from cbir_node.errors import Refused
from cbir_node.pdf_text import pdf_text
from testkit.history_mutations import history_mutation_run
from testkit.written_reports import oru, pdf
from tests.archive.holdings import identity


def test_seeded_mutations(tmp_path):
    outcomes = history_mutation_run(tmp_path, 200, 0)
    assert min(outcomes[name] for name in ("message result", "message refused", "sr result", "pdf result"))


def test_a_small_pdf_that_would_fill_the_memory_is_refused():
    content = pdf(content=b"q " * 20_000_000)
    assert len(content) < 300_000
    with pytest.raises(Refused, match="1 GiB"):
        pdf_text(content)


def test_a_text_past_the_limit_is_cut_and_says_so(ward):
    ward.scan(identity(1))
    ward.tell(oru(identity(1).patient, "No nodule. " * 20_000))
    (text,) = ward.texts(identity(1))
    assert text[MOST_LETTERS:] == " [cut off after 200,000 characters]"
