"""Simulated readers who care about one property, and what `train` makes of their verdicts."""

import numpy as np
import pytest

from cbir_node.domain.finding import Finding
from cbir_node.retrieval import preferences
from cbir_node.retrieval.model import Model
from cbir_node.services.learning import training
from cbir_node.store.queries import cases, verdicts
from testkit.stored_cases import searchable_cases
from testkit.studies import pet_ct
from tests.web.support import client_of, record

PROPERTIES = {
    "thorax": ("tumor suv_max", None, "suv_max"),
    "nodule": ("nodule diameter_mm", None, "diameter_mm"),
    "brain": ("left hippocampus mean_index", "left hippocampus", "mean_index"),
}


@pytest.mark.parametrize("name", PROPERTIES)
@pytest.mark.long
def test_training_moves_other_patients_lists_toward_the_preferred_property(stocked, monkeypatch, name):
    trait, region, measurement = PROPERTIES[name]
    node, client = stocked.node, client_of(stocked.node, "ana")
    monkeypatch.setattr(training, "LEAST_PATIENTS", 1000)  # so that only the feedback can move anything
    with node.database.reading() as session:
        values = {
            row.key: next(one for one in cases.findings_of(row) if region in (None, one.name)).measurements[
                measurement
            ]
            for row in searchable_cases(session, name, node.analyses[name].feature_version)
        }

    def verdicts(accessions, count):
        """The simulated reader calls a match similar if the property is within a fifth of the query's."""
        for accession in accessions:
            own = record(client, accession=accession, count=count)
            key = own["retrieval"][0]["key"]
            for match in own["similar"]:
                yield key, match["key"], bool(abs(np.log(values[match["key"]] / values[key])) < np.log(1.2))

    judged, held_out = stocked.accessions[name][:12], stocked.accessions[name][12:42]
    before = list(verdicts(held_out, 5))
    for key, match_key, is_similar in list(verdicts(judged, 8)):
        client.put(f"/api/cases/{key}/feedback/{match_key}", json={"similar": is_similar}).raise_for_status()
    result = training.train(node, name)
    shares = [
        np.mean([verdict for *_, verdict in listed]) for listed in (before, list(verdicts(held_out, 5)))
    ]
    print(f"{name}: {shares[0]:.0%} of held-out matches are similar before, and {shares[1]:.0%} after")
    assert result.is_live and f"agreement in {trait}," in result.verdict
    assert shares[1] > shares[0] + 0.3

    assert training.train(node, name).version is None  # the same verdicts give the same model
    if name == "thorax":
        assert stocked.analyze(pet_ct(70, seed=2))["retrieval"][0]["model_version"] == result.version
        client.put(f"/api/cases/{before[0][0]}/label", json={"label": "other"})
        assert len(list(verdicts(held_out[:1], 1))) == 1
    else:
        training.undo_training(node, name)
        assert list(verdicts(held_out, 5)) == before


def test_a_verdict_is_one_readers_last_word_and_survives_reanalysis(stocked):
    ana, bo = client_of(stocked.node, "ana", is_administrator=True), client_of(stocked.node, "bo")
    own = record(ana, accession="ACC00002")
    key, match = own["retrieval"][0]["key"], own["similar"][0]["key"]

    def say(client, is_similar, other=match):
        return client.put(f"/api/cases/{key}/feedback/{other}", json={"similar": is_similar}).status_code

    def stored():
        with stocked.node.database.reading() as session:
            found = verdicts.newest(session, "nodule", 10)
        return [(row.actor, row.is_similar, query.key, other.key) for row, query, other in found]

    assert {say(ana, True), say(bo, True), say(ana, False), say(bo, None)} == {204}
    assert {
        say(ana, True, key),
        say(ana, True, record(ana, accession="ACC00001")["retrieval"][0]["key"]),
    } == {409}
    ana.post(f"/api/studies/{own['log_id']}/retry").raise_for_status()
    stocked.wait()
    assert stored() == [("ana", False, key, match)]


def simulated(seed, judge):
    rng = np.random.default_rng(seed)

    def findings():
        figures = {f"figure {number}": rng.lognormal() for number in range(20)}
        return [Finding("spot", "spot", (0, 0, 0), figures, {"side": str(rng.choice(["left", "right"]))})]

    pairs = [(findings(), findings(), rng.uniform(0.3, 0.9)) for _ in range(200)]
    verdicts = [preferences.Verdict(*pair, judge(*pair, rng)) for pair in pairs]
    return preferences.preferred_traits(preferences.with_preferences(Model({}, {}), verdicts, by_name=False))


@pytest.mark.parametrize("seed", range(5))
def test_only_a_real_preference_is_learned(seed):
    def mostly_by_side(query, match, _, rng):
        return (query[0].attributes == match[0].attributes) != (rng.random() < 0.2)

    assert simulated(seed, mostly_by_side) == ["spot side"]
    assert simulated(seed, lambda _, __, score, rng: rng.random() < score) == []
    assert simulated(seed, lambda *_: False) == []
