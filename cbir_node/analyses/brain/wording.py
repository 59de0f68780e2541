"""The sentences of a brain's report."""

from collections.abc import Iterable, Mapping

from cbir_node.analyses.brain import deviations
from cbir_node.analyses.brain.deviations import Verdict
from cbir_node.analyses.brain.misfit import Misfit
from cbir_node.analyses.brain.norms import ADULT_YEARS
from cbir_node.analyses.brain.person import Person
from cbir_node.analyses.brain.reference_groups import (
    FEWEST_PEOPLE,
    HEALTHY,
    SCANNER,
    SHIPPED,
    SITE,
    Reference,
)
from cbir_node.analyses.brain.regions import SIDES, name_of
from cbir_node.analyses.brain.volumes import HIPPOCAMPUS, VENTRICLE, WHOLE_BRAIN
from cbir_node.domain.phrases import listing

UNSTATED_TRACER = "The PET's headers name no tracer. It was taken for FDG from its pattern of uptake."
MISFIT_SEARCHED = "The brain was checked for a large mass, infarct or cavity. No region was measured."

_SUBJECT = {"pet": "FDG uptake was", "mr": "The volumes of the hippocampi, ventricles, lobes and brain were"}
_SHIPPED_PEOPLE = {"pet": "people without evidence of Alzheimer's disease", "mr": "healthy volunteers"}
_PLURALS = {HIPPOCAMPUS: "hippocampi", VENTRICLE: "lateral ventricles"}
_STATES = {
    deviations.SMALL: "small for age and head size",
    deviations.ENLARGED: "enlarged for age and head size",
    deviations.SHRUNKEN: "shrunken, with more CSF than is usual at this age",
    deviations.LOPSIDED: "markedly smaller than the other",
}
_MOST_NAMED = 3
_LOW_Z = -1.0
"""A pattern is called one-sided where the other side lies above this."""


def patterns(verdicts: Mapping[str, Verdict]) -> tuple[str, ...]:
    if not (pet := verdicts.get("pet")):
        return ()
    return *(f"{area} hypometabolism" for area in pet.areas), *(["marked asymmetry"] if pet.asymmetry else [])


def summary(verdicts: Mapping[str, Verdict]) -> str:
    if not verdicts:
        return "The regions were measured, but there are no norms to judge them by."
    said = {name: (_uptake if name == "pet" else _volumes)(verdict) for name, verdict in verdicts.items()}
    if not any(said.values()):
        return "Nothing stands out."
    quiet = {"pet": "Nothing stands out in the uptake.", "mr": "Nothing stands out in the volumes."}
    return " ".join(" ".join(sentences) or quiet[name] for name, sentences in said.items())


def searched(people: Mapping[str, Person], references: Mapping[str, Reference]) -> str:
    """Say what was compared with whom, and what was not looked for."""
    sentences = [_comparison(name, person, references.get(name)) for name, person in people.items()]
    if "mr" not in people:
        sentences.append("Atrophy cannot be judged without an MR.")
    return " ".join([*sentences, "Only gross lesions were looked for."])


def misfit_summary(misfit: Misfit) -> str:
    place = f"on the {misfit.side}" if misfit.side else "near the midline"
    return (
        f"The anatomy does not fit: there is {misfit.sign}, {place}. A mass, a large infarct or a resection "
        "can look like this, so no regional figures are given and no cases are compared."
    )


def method_notes(modalities: Iterable[str]) -> tuple[str, ...]:
    notes = {
        "mr": (
            "Volumes come from an atlas registered to the T1 and trimmed to its tissue. Their trends with "
            "age start from published ones (Hedman 2012, Smith 2020, Kaye 1992). The limits allow for the "
            "size of the reference group and for the number of regions, so a low percentile alone is not "
            "abnormal. Filling is the share of a hippocampus's place that is gray matter and not CSF.",
        ),
        "pet": (
            "Uptake is relative to the cerebellum, brainstem, putamen, and sensorimotor and primary visual "
            "cortex. It is not corrected for atrophy. The limits allow for the size of the reference group "
            "and for the number of regions.",
            "A pattern is not a diagnosis. The frontotemporal and occipital patterns and the asymmetry were "
            "tested only in simulation.",
        ),
    }
    return tuple(note for modality in modalities for note in notes[modality])


def _comparison(modality: str, person: Person, reference: Reference | None) -> str:
    subject, age = _SUBJECT[modality], person.age_years
    if reference is None:
        if age is not None and age < ADULT_YEARS:
            return f"{subject} not judged, because the norms are those of adults."
        return (
            f"{subject} not judged: this atlas needs norms from {FEWEST_PEOPLE} patients labelled {HEALTHY}."
        )
    count, youngest, _, oldest = reference.norms.group.astype(int).tolist()
    whom = {
        SHIPPED: f"{_SHIPPED_PEOPLE[modality]} from one other center",
        SITE: f"of this site's patients labelled {HEALTHY}, on any scanner",
        SCANNER: f"of this site's patients labelled {HEALTHY}, on this model of scanner",
    }[reference.source]
    sentence = f"{subject} compared with {count} {whom}, aged {youngest} to {oldest}."
    if age is None:
        return f"{sentence} The patient's age is not stated, so the limits are wider."
    return sentence if youngest <= age <= oldest else f"{sentence} At {age:.0f}, the norms are extrapolated."


def _uptake(verdict: Verdict) -> list[str]:
    sentences = []
    for area, (left, right) in verdict.areas.items():
        side = "" if max(left, right) <= _LOW_Z else "on the left " if left < right else "on the right "
        figures = f"{side}(z {left:+.1f} left, {right:+.1f} right)"
        if deviations.is_borderline((left, right)):
            sentences.append(
                f"{area.capitalize()} uptake is borderline low {figures}, as in some healthy people."
            )
        else:
            sentences.append(f"{area.capitalize()} uptake is low {figures}.")
    if verdict.asymmetry:
        lobe, share = verdict.asymmetry
        sentences.append(f"The {name_of(*lobe)} takes up {share:.0%} less than the other.")
    if names := [name_of(*key) for key in verdict.deviations]:
        more = f", of {len(names)} low regions" if len(names) > _MOST_NAMED else ""
        opening = "Lowest" if sentences else "No pattern is named. Uptake is low in"
        sentences.append(f"{opening}: {listing(names[:_MOST_NAMED])}{more}.")
    return sentences


def _volumes(verdict: Verdict) -> list[str]:
    sentences: dict[str, None] = {}
    for (side, structure), word in verdict.deviations.items():
        if structure != WHOLE_BRAIN and all(
            verdict.deviations.get((one, structure)) == word for one in SIDES
        ):
            subject = f"Both {_PLURALS.get(structure, structure + 's')} are"
        else:
            subject = f"The {name_of(side, structure)} is"
        sentences[f"{subject} {_STATES[word]}."] = None
    return list(sentences)
