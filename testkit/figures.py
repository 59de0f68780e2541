"""The figures that the retrieval benchmarks print."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

import numpy as np
from sklearn.metrics import roc_auc_score

from cbir_node.analyses.nodule.ratings import RATINGS
from testkit.folds import SHOWN, Rankings

Rows = Mapping[str, Mapping[str, str]]
"""The rows of labels.csv, by their case's key."""

_VOTERS = 15
_INDETERMINATE = "indeterminate"


def figures(labels: Sequence[Mapping[str, str]], rankings: Rankings) -> dict[str, float]:
    """Score rankings against labels.csv.

    `shown_p_at_5` is of the list as a reader sees it. `p_at_5`, `distinct` and `auc` strike indeterminate
    cases from the queries and the lists. Each precision has its chance level beside it.
    """
    rows = _by_key(labels)
    classes = {key: name for key, row in rows.items() if (name := _class_of(row))}
    definite = {key: name for key, name in classes.items() if name != _INDETERMINATE}
    near = {query: [key for key in rankings[query] if key in definite] for query in definite}
    found = {}
    if definite:
        found["shown_p_at_5"], found["shown_chance"] = _precision(classes, rankings), _chance(classes, rows)
        found["p_at_5"], found["chance"] = _precision(definite, near), _chance(definite, rows)
        found["distinct"] = len({(rows[query]["fold"], *keys[:1]) for query, keys in near.items()}) / len(
            near
        )
    if definite and "slice_key" in labels[0]:
        found["map"] = fmean(
            average_precision([classes.get(key) == own for key in rankings[query]])
            for query, own in classes.items()
        )
    if len(names := sorted(set(definite.values()))) == 2:
        votes = [_vote(keys, definite, names[1]) for keys in near.values()]
        found["auc"] = roc_auc_score([definite[query] == names[1] for query in near], votes)
    pairs = [(rows[query], rows[key]) for query, keys in rankings.items() for key in keys[:SHOWN]]
    if gaps := [abs(a - b) for name in RATINGS for a, b in _numbers(pairs, name)]:
        found["rating_gap"] = fmean(gaps)
    if sizes := _numbers(pairs, "diameter_mm"):
        found["over_twice_the_size"] = fmean(max(pair) > 2 * min(pair) for pair in sizes)
    return {name: round(float(value), 3) for name, value in found.items()}


def outcome_figures(
    labels: Sequence[Mapping[str, str]], rankings: Rankings, diagnoses: Sequence[Mapping[str, str]]
) -> dict[str, float]:
    """How well the vote of a nodule's matches agrees with its patient's true diagnosis.

    A diagnosis is of a patient, so the patient's most suspicious nodule counts. The vote is the share of
    malignant ones among the benign and malignant of the first five matches, and even where there are none.
    """
    rows = _by_key(labels)
    definite = {
        key: name for key, row in rows.items() if (name := _class_of(row)) not in ("", _INDETERMINATE)
    }
    votes, ratings = defaultdict(list), defaultdict(list)
    for key, row in rows.items():
        voters = [match for match in rankings[key][:SHOWN] if match in definite]
        votes[row["patient_id"]].append(_vote(voters, definite, "malignant"))
        ratings[row["patient_id"]].append(float(row["malignancy"]))
    truth = {
        row["patient_id"]: row["diagnosis"] != "benign" for row in diagnoses if row["patient_id"] in votes
    }
    called = Counter((is_cancer, max(votes[patient]) > 0.5) for patient, is_cancer in truth.items())
    found = {
        "cancers": sum(truth.values()),
        "cancers_voted_malignant": called[True, True],
        "benign": len(truth) - sum(truth.values()),
        "benign_voted_malignant": called[False, True],
    }
    for name, values in (("outcome_auc", votes), ("radiologists_outcome_auc", ratings)):
        found[name] = round(float(roc_auc_score(list(truth.values()), [max(values[p]) for p in truth])), 3)
    return found


def average_precision(hits: Sequence[bool]) -> float:
    """Average the precision at each hit of a list that holds every case."""
    places = np.flatnonzero(hits) + 1
    return float(np.mean(np.arange(1, len(places) + 1) / places)) if len(places) else 0.0


def suspicion(row: Mapping[str, str]) -> str:
    """Name a nodule's class from the radiologists' median rating, where it has one."""
    if not row.get("malignancy"):
        return ""
    return ("benign", _INDETERMINATE, "malignant")[int(np.sign(float(row["malignancy"]) - 3)) + 1]


def _by_key(labels: Sequence[Mapping[str, str]]) -> Rows:
    return {next(iter(row.values())): row for row in labels}


def _class_of(row: Mapping[str, str]) -> str:
    return row.get("malignancy_class") or row.get("label") or suspicion(row)


def _precision(classes: Mapping[str, str], rankings: Rankings) -> float:
    """An empty place is a miss."""
    return fmean(
        sum(classes.get(k) == own for k in rankings[q][:SHOWN]) / SHOWN for q, own in classes.items()
    )


def _chance(classes: Mapping[str, str], rows: Rows) -> float:
    """The precision of lists that are drawn at random from the other folds."""
    counts = Counter((rows[key]["fold"], name) for key, name in classes.items())

    def share(fold: str, name: str) -> float:
        others = {key: count for key, count in counts.items() if key[0] != fold}
        return sum(count for key, count in others.items() if key[1] == name) / max(sum(others.values()), 1)

    return sum(count * share(*key) for key, count in counts.items()) / len(classes)


def _vote(keys: Sequence[str], classes: Mapping[str, str], name: str) -> float:
    return fmean(classes[key] == name for key in keys[:_VOTERS]) if keys else 0.5


def _numbers(pairs: Collection[Sequence[Mapping[str, str]]], name: str) -> list[tuple[float, float]]:
    return [(float(a[name]), float(b[name])) for a, b in pairs if a.get(name) and b.get(name)]
