"""What requests may hold, and the shape of the answers in the OpenAPI description."""

from dataclasses import fields
from datetime import date
from typing import Annotated, Any, Literal, Self

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, StringConstraints, model_validator

from cbir_node.domain.follow_up import Course
from cbir_node.domain.kinds import Correction, Decision
from cbir_node.domain.states import State
from cbir_node.services.reader.brush import Sweep
from cbir_node.services.reader.drawing import Drawing
from cbir_node.services.search.filters import Filters
from cbir_node.services.search.study_keys import Keys
from cbir_node.store.queries.study_lists import Order, Selection

MOST_MATCHES = 100
_MOST_SWEEPS = 300
_LARGEST_ID = 2**31 - 1

Text = Annotated[str, StringConstraints(max_length=256, pattern=r"^[^\x00]*$")]
Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
Age = Annotated[int, Field(ge=0, le=150)]
Id = Annotated[int, Path(ge=0, le=_LARGEST_ID)]
StudyId = Annotated[int, Path(ge=0, le=_LARGEST_ID, description="The `log_id` of the study's record.")]


class StudyKeys(BaseModel):
    """The keys by which studies are looked up.

    A study must meet each key that is given. An empty one matches nothing.
    """

    q: Text | None = Field(None, description="An accession, study UID, patient ID or case key.")
    accession: Text | None = None
    study_uid: Text | None = None
    patient_id: Text | None = None
    issuer: Text | None = Field(None, description="Of the patient ID.")
    key: Text | None = Field(None, description="A case key from a report.")

    @property
    def keys(self) -> Keys:
        return Keys(**{field.name: getattr(self, field.name) for field in fields(Keys)})


class Parameters(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Drop the blank values that a form sends. A blank key stays, or it would ask for every study."""
        is_key = {field.name for field in fields(Keys)} - {"issuer"}
        return {name: value for name, value in values.items() if value != "" or name in is_key}


class Search(StudyKeys, Parameters):
    count: int | None = Field(None, ge=1, le=MOST_MATCHES, description="Of similar cases for each query.")
    label: Text | None = Field(None, description="Only similar cases with this label, or `*` for any label.")
    sex: Literal["F", "M", "O"] | None = None
    min_age: Age | None = None
    max_age: Age | None = None
    since: date | None = Field(None, description="The first study date of a similar case.")
    until: date | None = Field(None, description="The last.")

    @property
    def filters(self) -> Filters:
        return Filters(**{field.name: getattr(self, field.name) for field in fields(Filters)})


class Lookup(Search):
    finding: Text | None = None
    case: Text = ""
    corrected: int | None = None
    awaiting: list[Text] = Field([], max_length=100)


class Listing(Parameters):
    state: State | None = Field(None, description="Without a key: only the studies in this state.")
    offset: int = Field(0, ge=0, le=_LARGEST_ID, description="Without a key: how many studies to skip.")
    limit: int = Field(50, ge=1, le=1000, description="Without a key: how many studies to list.")


class HomeListing(Listing):
    sent: bool = Field(False, description="Only the studies that the PACS sent.")
    since: date | None = Field(None, description="The first study date.")
    until: date | None = Field(None, description="The last.")
    modality: Literal["CT", "PT", "MR"] | None = None
    analysis: Text | None = None
    label: Text | None = Field(None, description="Only studies with this label, or `*` for any label.")
    order: Order | None = None

    @property
    def selection(self) -> Selection:
        return Selection(**{field.name: getattr(self, field.name) for field in fields(Selection)})


class StudyQuery(Search, Listing):
    model_config = ConfigDict(extra="forbid")  # a misspelled key must not list every study


class CaseImages(BaseModel):
    finding: int | None = Field(None, ge=0, description="Only this finding, by its index in the case.")
    pictures: int = Field(0, ge=0, le=20, description="How many key images to add, each as a PNG file.")


class AuditQuery(Parameters):
    since: date | None = None
    until: date | None = None
    user: Text = ""
    patient: Text = Field("", description="A patient ID.")


class Label(BaseModel):
    label: Text | None = Field(description="One of the settings' categories, or null to clear it.")
    was: Text | None = Field(None, description="The label that the reader saw, or null for none.")
    finding: Text | None = Field(None, description="With `was`: the id of the case's main finding.")


class Feedback(BaseModel):
    similar: bool | None = Field(description="Null takes the verdict back.")


class Settlement(BaseModel):
    decision: Decision


class NewSweep(BaseModel):
    """One movement of the brush, on the slice of its first point."""

    path_mm: list[Point] = Field(min_length=1)
    radius_mm: float = Field(ge=0.1, le=50)
    erases: bool = False


class NewDrawing(BaseModel):
    """A lesion as a reader drew it. Points are LPS."""

    series_uid: Text | None = Field(None, description="By default, the series that was analyzed.")
    stroke_mm: list[Point] = Field(
        min_length=1, max_length=2, description="A point in the lesion, or the ends of its longest diameter."
    )
    flat: bool = Field(False, description="Whether the proposed outline stays on the stroke's slice.")
    sweeps: list[NewSweep] = Field([], max_length=_MOST_SWEEPS, description="Corrections of that outline.")

    @property
    def drawing(self) -> Drawing:
        sweeps = [Sweep(one.path_mm, one.radius_mm, one.erases) for one in self.sweeps]
        return Drawing(self.series_uid, self.stroke_mm, sweeps, self.flat)


class DrawnSearch(NewDrawing):
    count: int | None = Field(None, ge=1, le=MOST_MATCHES)


class NewCorrection(BaseModel):
    kind: Correction
    drawing: NewDrawing | None = Field(None, description="The lesion to keep, with the kind `outline`.")
    finding: Text | None = Field(None, description="The id of the finding to dismiss.")
    center_mm: Point | None = Field(
        None, description="LPS: a point in a lesion that was missed, or the center of the finding to dismiss."
    )

    @model_validator(mode="after")
    def _names_a_place(self) -> Self:
        if self.kind == Correction.OUTLINE:
            if self.drawing is None:
                raise ValueError("an outline needs drawing")
        elif self.center_mm is None and not (self.finding and self.kind == Correction.DISMISS):
            raise ValueError("a mark needs center_mm, and a dismissal needs that or finding")
        return self


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class SeriesRecord(_Open):
    series_uid: str
    modality: str
    instances: int
    used: bool
    reason: str | None


class Change(_Open):
    study_uid: str
    days: int
    volume_ratio: float | None
    doubling_days: float | None
    suv_ratio: float | None


class FindingRecord(_Open):
    """A finding as the API gives it. Further fields are the analysis's measurements and categories."""

    id: str
    analysis: str
    kind: str
    name: str
    title: str = Field(description="The name with any doubt, to be shown to a reader.")
    center_mm: tuple[float, float, float] = Field(description="LPS.")
    volume_ml: float | None
    suv_max: float | None
    label: str | None
    doubtful: bool
    lobe: str | None
    deviates: bool | None
    minor: bool
    course: Course | None
    change: Change | None = Field(description="Against the same finding in the latest earlier study.")


class SimilarRecord(_Open):
    analysis: str
    rank: int
    finding: int | None = Field(description="An index into `findings`, or null for the whole study.")
    key: str
    score: float
    explanation: str
    label: str | None
    study_uid: str


class StudyRecord(_Open):
    """What `cbir-node similar --json` prints. More fields may be added."""

    study_uid: str
    accession: str
    patient_id: str
    study_date: date | None
    log_id: int
    state: State
    reason: str | None
    analysis: str | None = Field(description="The first of `analyses`.")
    analyses: list[str]
    searched: list[str]
    patterns: list[str]
    series: list[SeriesRecord]
    findings: list[FindingRecord]
    notes: list[str]
    similar: list[SimilarRecord]
