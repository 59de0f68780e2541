"""What a series' headers say of the part of the body, the weighting and the contrast agent."""

import re

from cbir_node.analyses.lesion.declaration import ABDOMEN, BREAST, CHEST, HEAD, LIMB, NECK, PELVIS, SPINE
from cbir_node.domain.listed_series import LIMBS, any_word
from cbir_node.domain.study import MrFacts, Series

T1, T2, FLAIR, PROTON_DENSITY = "T1", "T2", "FLAIR", "proton density"
DIFFUSION, ADC, SUSCEPTIBILITY = "diffusion", "ADC", "T2*"

_PARTS = {
    SPINE: any_word("[CTL]{0,2}S?SPINE|VERTEBRA[A-Z]*|[HBL]WS|LUMBAR|SACRUM|RACHIS"),
    BREAST: any_word("BREASTS?|MAMMA[A-Z]*"),
    HEAD: re.compile(
        r"HEAD|BRAIN|SKULL|CRANI|CEREBR|ORBIT|SELLA|PITUITARY|KOPF|SCHA?E?DEL|NEURO(?!EN)|\bIAC\b", re.I
    ),
    NECK: re.compile(r"NECK|THYROID|LARYN|PHARYN|PAROTID|\bHALS", re.I),
    CHEST: re.compile(r"CHEST|THORAX|LUNG|MEDIASTIN|HEART|\bCAP\b", re.I),
    ABDOMEN: re.compile(r"ABD|LIVER|LEBER|KIDNEY|RENAL|PANCREAS|SPLEEN|\bCAP\b", re.I),
    PELVIS: re.compile(r"PELV|PROSTAT|UTERUS|CERVIX|OVAR|RECT(UM|AL)|BLADDER|BECKEN|\bCAP\b", re.I),
    LIMB: any_word("|".join(sorted(LIMBS | {"SHOULDER", "THIGH", "FEMUR", "CALF", "FOREARM", "HUMERUS"}))),
}
_PROJECTION = any_word("MIP|MINIP|MAXIP|VRT")
_WEIGHTINGS = {
    ADC: re.compile(r"(?<![A-Z])[DE]?ADC|APPARENT"),
    DIFFUSION: re.compile(r"DWI|DTI|DIFF|TRACEW?"),
    SUSCEPTIBILITY: re.compile(r"SWI|SWAN|T2 ?(\*|_?STAR)|HEMO"),
    T1: re.compile(r"T1(?!\d)|MP-?2?RAGE|SPGR|BRAVO|VIBE|LAVA|THRIVE"),
    FLAIR: re.compile(r"FLAIR|DARK.?FLUID|FLUID_ATTENUATED"),
    T2: re.compile(r"T2(?!\d)|STIR|TIRM|HASTE|SSFSE|CISS|FIESTA|TRUFI"),
    PROTON_DENSITY: re.compile(r"(?<![A-Z])PDW?(FS)?(?![A-Z])|PROTON_DENSITY"),
}


def stated_parts(series: Series) -> list[str]:
    """List the parts that the most exact of the headers names. A scan may cover several."""
    for text in (series.body_part, series.description, series.protocol):
        if parts := [part for part, words in _PARTS.items() if words.search(text)]:
            return [SPINE] if SPINE in parts else parts
    return []


def stated_weighting(series: Series) -> str | None:
    """Read an MR's weighting from its names, or else from its times."""
    mr = series.mr or MrFacts()
    by_times = _weighting_by_times(mr)
    for text in (series.description.upper(), " ".join([mr.contrast, *series.image_type])):
        if named := next((name for name, words in _WEIGHTINGS.items() if words.search(text)), None):
            is_dual_echo = named in (T2, PROTON_DENSITY) and _WEIGHTINGS[PROTON_DENSITY].search(text)
            return by_times if by_times and (is_dual_echo or (named, by_times) == (T2, FLAIR)) else named
    return by_times


def stated_processing(series: Series) -> list[str]:
    """Name what makes a series' values unlike those of plain slices."""
    spectral = "monoenergetic" if series.energy_kev else "material map"
    is_projection = _PROJECTION.search(" ".join([*series.image_type, series.description]))
    return [spectral] * series.is_spectral + ["projection"] * bool(is_projection)


def _weighting_by_times(mr: MrFacts) -> str | None:
    if not mr.echo_ms:
        return None
    if "EP" in mr.scanning_sequence:
        return DIFFUSION if mr.echo_ms > 45 else SUSCEPTIBILITY
    if mr.inversion_ms and mr.inversion_ms < 300 and "GR" not in mr.scanning_sequence:
        return T2  # STIR, in which fluid is bright
    if mr.echo_ms > 60:
        return FLAIR if (mr.inversion_ms or 0) > 1500 else T2
    if "GR" in mr.scanning_sequence:
        return SUSCEPTIBILITY if mr.echo_ms > 14 else T1
    if mr.inversion_ms or not mr.repetition_ms:
        return T1 if mr.inversion_ms else None
    return T1 if mr.repetition_ms < 1000 else PROTON_DENSITY
