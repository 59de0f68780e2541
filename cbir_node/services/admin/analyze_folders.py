"""Analyzes the studies in folders, without a node. Nothing is stored."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cbir_node.analyses.contract import Analysis
from cbir_node.dicom.volumes import folders
from cbir_node.domain.corrections import Corrections
from cbir_node.domain.reasons import Code, because
from cbir_node.domain.states import Event
from cbir_node.errors import Refused, Unavailable
from cbir_node.imaging.cores import available_cores, using_cores
from cbir_node.logs import where
from cbir_node.retrieval.model import Model
from cbir_node.services.intake.cataloging import new_study
from cbir_node.services.node import Node
from cbir_node.services.pipeline.examine import examine
from cbir_node.services.pipeline.filing import describe
from cbir_node.services.search.records import Record, study_record
from cbir_node.services.states import change_state, come_to_rest
from cbir_node.settings import Settings
from cbir_node.store.database import SQLITE_FILE
from cbir_node.store.files.spool import Source

log = logging.getLogger(__name__)


def existing_site(settings: Settings) -> Node | None:
    """Give the node that these settings name, if it has a catalog. None is made."""
    with suppress(Refused, OSError):
        if settings.data_dir.is_dir() and (
            settings.database.url or (settings.data_dir / SQLITE_FILE).exists()
        ):
            return Node(settings)
    return None


def analyze_files(
    paths: Sequence[Path], analyses: Mapping[str, Analysis], site: Node | None = None
) -> Record:
    """Make the record of one study as the node would, with the site's own norms where it has any."""

    def model_of(name: str) -> Model:
        with suppress(Refused, Unavailable):  # the record says which norms were used
            if site:
                return site.index.model(name)
        return analyses[name].shipped_model()

    loaded = folders.load(paths)
    study = new_study(loaded.instances[0], Source.INDEXED, time.time())
    study.patient, study.set_aside = loaded.patient, dict(loaded.set_aside)
    for event in (Event.QUEUED, Event.WORKER_BEGAN):
        change_state(study, event, time.time())
    try:
        with using_cores(available_cores()):
            describe(study, examine(study, loaded.instances, analyses, Corrections(), model_of))
    except Refused:
        raise
    except Exception as error:  # noqa: BLE001 - one bad study must not stop the rest
        log.error("The analysis failed: %s", where(error))
        change_state(
            study, Event.GAVE_UP, time.time(), because(Code.INTERNAL_ERROR, error=type(error).__name__)
        )
    else:
        come_to_rest(None, study, Event.ANALYSIS_ENDED, time.time())
    return study_record(study, {})
