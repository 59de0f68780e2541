"""What the lesion analysis needs from the node."""

from typing import TYPE_CHECKING

from cbir_node.analyses.declaration import Declaration
from cbir_node.domain.listed_series import MARKABLE_MODALITIES
from cbir_node.domain.quantities import Quantity

if TYPE_CHECKING:
    from cbir_node.analyses.contract import Analysis

HEAD, NECK, CHEST, BREAST = "head", "neck", "chest", "breast"
ABDOMEN, PELVIS, SPINE, LIMB = "abdomen", "pelvis", "spine", "limb"


def _load(_: None) -> "Analysis":
    from cbir_node.analyses.lesion.analysis import MarkedLesions

    return MarkedLesions()


LESION = Declaration(
    name="lesion",
    load=_load,
    labels=("benign", "malignant", "indeterminate", "metastasis", "lymphoma", "cyst", "abscess"),
    labels_by_part={
        HEAD: ("glioma", "meningioma", "pituitary", "schwannoma", "infarct", "demyelination"),
        NECK: ("squamous cell carcinoma", "thyroid carcinoma", "pleomorphic adenoma", "paraganglioma"),
        CHEST: ("lung cancer", "thymoma", "mesothelioma", "granuloma"),
        BREAST: ("invasive carcinoma", "DCIS", "fibroadenoma"),
        ABDOMEN: ("HCC", "hemangioma", "FNH", "adenoma", "renal cell carcinoma", "adenocarcinoma"),
        PELVIS: ("prostate cancer", "ovarian cancer", "rectal cancer", "leiomyoma", "endometriosis"),
        SPINE: ("hemangioma", "myeloma", "schwannoma", "meningioma"),
        LIMB: ("sarcoma", "lipoma", "enchondroma"),
    },
    modalities=(),
    objection=lambda *_: None,
    mark_modalities=("PR", "SEG", "SR", "RTSTRUCT"),
    drawn_on=MARKABLE_MODALITIES,
    quantities={"area_mm2": Quantity("area", "mm2", "mm²", 0, ("42798000", "SCT", "Area"))},
    can_dismiss=True,
)
