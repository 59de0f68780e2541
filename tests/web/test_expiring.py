"""What the web process keeps of a patient's images goes by itself."""

import gc
import weakref

from cbir_node import expiring
from cbir_node.dicom.files.synthesis import SyntheticStudy
from cbir_node.expiring import Expiring
from cbir_node.services.reader import series
from testkit import spots
from testkit.programs import until


def test_the_results_that_were_used_last_are_kept():
    made = []
    cached = Expiring(lambda key: made.append(key) or key.upper(), most=2)
    assert "".join(map(cached, "abacab")) == "ABACAB" and made == list("abcb")


def test_a_series_leaves_memory_with_no_further_request(quick, monkeypatch):
    study_id = quick.analyze(spots.series(SyntheticStudy.numbered(1)))["log_id"]
    gc.disable()  # an idle process collects no garbage
    try:
        opened = series.open_series(quick.node, study_id)
        kept = [weakref.ref(one) for one in (opened.image_around(0).values, opened.series.load)]
        del opened
        assert all(one() is not None for one in kept)
        monkeypatch.setattr(expiring, "IDLE_S", 0.05)
        until(lambda: all(one() is None for one in kept))
    finally:
        gc.enable()
