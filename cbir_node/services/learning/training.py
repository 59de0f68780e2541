"""Fits a model on the site's cases, and lets it go live only if it is no worse than the current one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from cbir_node.analyses.contract import Analysis, Appraises
from cbir_node.errors import Refused
from cbir_node.retrieval.model import Model
from cbir_node.retrieval.preferences import without_preferences
from cbir_node.retrieval.provenance import with_label_count
from cbir_node.services.learning.cohort import Member, load_cohort, neighbors
from cbir_node.services.learning.feedback import learn_from_feedback
from cbir_node.services.node import Node
from cbir_node.store.database import in_turns
from cbir_node.store.queries import embeddings, models

LEAST_PATIENTS = 8
_HELD_OUT_ONE_IN = 4
_LEAST_LABELLED_HELD_OUT = 4
_MOST_QUERIES = 1000
_LIST = 5
_DROPPED_AT_ONCE = 2000


@dataclass(frozen=True, slots=True)
class Training:
    analysis: str
    cases: int
    labelled: int
    verdict: str
    version: str | None = None
    """Of the new model, if one was fitted."""
    is_live: bool = False
    measure: str | None = None
    new_figure: float | None = None
    current_figure: float | None = None


def train(node: Node, name: str) -> Training:
    """Train one analysis. Nothing is stored before the last step, so the old model serves on if this dies."""
    analysis, current = node.analyses[name], node.index.model(name)
    members = load_cohort(node, analysis)
    training, model = _refit(node, analysis, members, without_preferences(current))
    on_norms = ""
    if isinstance(analysis, Appraises):  # norms change no ranking, so they need not win that comparison
        model, on_norms = analysis.with_norms(model, [one.example for one in members])
    model, on_feedback = learn_from_feedback(node, analysis, model)
    if model.version != current.version:
        _go_live(node, analysis, model, training.cases)
        training = replace(training, version=model.version, is_live=True)
        outcome = "The new model is live. `train --undo` brings the previous one back."
    else:
        outcome = "The live model is already this one." if training.is_live else ""
    return replace(
        training, verdict=" ".join(filter(None, (training.verdict, on_norms, on_feedback, outcome)))
    )


def _refit(
    node: Node, analysis: Analysis, members: Sequence[Member], current: Model
) -> tuple[Training, Model]:
    """Choose the better of a new fit and the current one, judged apart from readers' feedback."""
    name = analysis.name
    labelled = [member for member in members if member.example.label]
    held_out = [member for member in members if member.lot % _HELD_OUT_ONE_IN == 0]
    rest = [member for member in members if member.lot % _HELD_OUT_ONE_IN]
    if _patients(members) < LEAST_PATIENTS or not held_out or not rest:
        verdict = f"Too few patients: at least {LEAST_PATIENTS} are needed."
        return Training(name, len(members), len(labelled), verdict), current

    queries = [member for member in held_out if member.example.label]
    stored = [member for member in rest if member.example.label]
    by_labels = (
        _patients(queries) >= _LEAST_LABELLED_HELD_OUT
        and len({member.example.label for member in stored}) > 1
    )
    if by_labels:
        # The live model is this one and never a refit on everyone, so the next comparison is fair too.
        model = _fit(analysis, rest)
    else:
        queries, stored = held_out, rest
        model = _fit(analysis, [member.unlabelled for member in members])
    queries = sorted(queries, key=lambda member: member.lot)[:_MOST_QUERIES]
    new, old = (
        _figure(node, analysis, one, queries, stored, by_labels=by_labels) for one in (model, current)
    )

    verdict = "The new fit is worse on held-out patients, so the current one stays." if new < old else ""
    measure = f"{'label' if by_labels else 'side and site'} agreement at {_LIST}"
    training = Training(
        name, len(members), len(labelled), verdict, model.version, new >= old, measure, new, old
    )
    return training, model if training.is_live else current


def _fit(analysis: Analysis, members: Sequence[Member]) -> Model:
    """Fit a model, and record in it whether labels took part, so that its lists can say so."""
    model = analysis.fit([member.example for member in members])
    if model.version == analysis.shipped_model().version:
        return model
    return with_label_count(model, sum(bool(member.label) for member in members))


def is_trained(node: Node, name: str) -> bool:
    """Tell whether an analysis uses a model of the site's own."""
    with node.database.reading() as session:
        return models.live(session, name, node.analyses[name].feature_version) is not None


def undo_training(node: Node, name: str) -> str:
    """Make the model before the live one live again. Returns its version."""
    analysis = node.analyses[name]
    with node.database.reading() as session:
        live = models.live(session, name, analysis.feature_version)
        if live is None:
            raise Refused(f"The {name} analysis uses its shipped model, and there is none before that.")
        previous = next(
            (row for row in models.history(session, name, analysis.feature_version) if row.id < live.id), None
        )
        model = models.load(previous) if previous else analysis.shipped_model()
    node.index.embed_missing(analysis, model)
    with node.database.writing() as session:
        models.delete(session, live.id)
        models.switch(session, name, analysis.feature_version, previous.id if previous else None)
    _drop_embeddings(node, live.version)
    return model.version


def _figure(
    node: Node,
    analysis: Analysis,
    model: Model,
    queries: Sequence[Member],
    stored: Sequence[Member],
    *,
    by_labels: bool,
) -> float:
    """Measure how often a held-out case's nearest cases share its label or, without labels, its traits."""
    shares = []
    for query, found in zip(queries, neighbors(node, analysis, model, queries, stored, _LIST), strict=True):
        if by_labels:
            shares.append(sum(other.example.label == query.example.label for other in found) / _LIST)
        else:
            shares.append(
                sum(len(other.traits & query.traits) / max(len(query.traits), 1) for other in found) / _LIST
            )
    return round(fmean(shares), 6)


def _go_live(node: Node, analysis: Analysis, model: Model, case_count: int) -> None:
    """Embed every case and then switch models in one short transaction, so that searches never wait."""
    node.index.embed_missing(analysis, model)
    with node.database.writing() as session:
        row = models.add(session, analysis.name, analysis.feature_version, model, case_count, node.now())
        models.switch(session, analysis.name, analysis.feature_version, row.id)
        older = models.history(session, analysis.name, analysis.feature_version)[2:]
    for version in {one.version for one in older} - {model.version}:
        _drop_embeddings(node, version)


def _drop_embeddings(node: Node, model_version: str) -> None:
    with node.database.reading() as session:
        case_ids = embeddings.cases_with(session, model_version)
    for some in in_turns(case_ids, _DROPPED_AT_ONCE):
        with node.database.writing() as session:
            embeddings.drop(session, model_version, some)


def _patients(members: Sequence[Member]) -> int:
    return len({member.example.patient for member in members})
