"""The templates, and the wording of values in them. Everything is escaped."""

import re
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import imagecodecs
from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cbir_node import __version__
from cbir_node.analyses.registry import quantities
from cbir_node.dicom.report.content import image_reference
from cbir_node.domain.finding import Finding
from cbir_node.domain.follow_up import duration
from cbir_node.domain.kinds import REGION
from cbir_node.domain.lists import EMPTY_INDEX
from cbir_node.domain.reasons import Code
from cbir_node.domain.states import UNFINISHED, State
from cbir_node.services.search.study_keys import MOST_ALIKE
from cbir_node.settings import Settings
from cbir_node.settings.web import VIEWER_FIELDS
from cbir_node.store.tables.studies import StudyRow
from cbir_node.web.access import csrf_token, node_of
from cbir_node.web.schemas import MOST_MATCHES
from cbir_node.web.static_files import STATIC_ADDRESS

_TROUBLES = {
    Code.REPORT_KEPT: "report not sent",
    Code.REPORT_WAITING: "report not delivered",
    Code.REPORT_HELD: "report held",
    Code.REPORT_PARTLY_DELIVERED: "report partly delivered",
    Code.REPORT_REFUSED: "report refused",
}


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(html(request, template, **values), status)


def html(request: Request, template: str, **values: Any) -> str:
    def here(**changes: object) -> str:
        """Return this page's address with some parameters changed. None removes one."""
        kept = [pair for pair in request.query_params.multi_items() if pair[0] not in changes]
        changed = [(name, value) for name, value in changes.items() if value is not None]
        return f"{request.url.path}?{urlencode([*kept, *changed])}"

    values |= {"user": getattr(request.state, "user", None), "settings": node_of(request).settings}
    values |= {"csrf": csrf_token(request), "here": here, "path": request.url.path}
    return _TEMPLATES.get_template(template).render(values)


def compile_templates() -> None:
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


def compressed(request: Request, content: bytes, media_type: str = "application/octet-stream") -> Response:
    """Answer with voxels, compressed if the client takes that. Zstandard is over twice as quick as gzip."""
    for name, encode in (("zstd", imagecodecs.zstd_encode), ("gzip", imagecodecs.gzip_encode)):
        if name in request.headers.get("Accept-Encoding", ""):
            return Response(encode(content, 1), 200, {"Content-Encoding": name}, media_type)
    return Response(content, media_type=media_type)


def _person(name: str) -> str:
    """Format a DICOM name for display: `Doe^Jane^Q` becomes Doe, Jane Q. Other scripts follow."""
    scripts = (script.partition("^") for script in name.split("="))
    parts = ((family, " ".join(rest.replace("^", " ").split())) for family, _, rest in scripts)
    return "=".join(filter(None, (", ".join(filter(None, pair)) for pair in parts))) or "(no name)"


def _delivery_trouble(study: StudyRow, settings: Settings) -> str | None:
    """Word a study's state where the PACS should have its report, and does not."""
    return _TROUBLES.get(study.reason.code) if study.reason and settings.reports.send_to else None


def _viewer_url(study: StudyRow, template: str) -> str:
    values = dict(
        zip(VIEWER_FIELDS, (study.uid, study.accession, study.patient_id, study.issuer), strict=True)
    )
    return re.sub(r"\{(\w+)\}", lambda field: quote(values[field[1]], safe=""), template)


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {
    "Finding": Finding,
    "version": __version__,
    "STATIC": STATIC_ADDRESS,
    "quantity_of": lambda key: quantities()[key],
    "REGION": REGION,
    "EMPTY_INDEX": EMPTY_INDEX,
    "image_reference": image_reference,
    "STATES": tuple(State),
    "UNFINISHED": UNFINISHED,
    "MOST_MATCHES": MOST_MATCHES,
    "MOST_ALIKE": MOST_ALIKE,
}
_TEMPLATES.filters |= {
    "person": _person,
    "duration": duration,
    "delivery_trouble": _delivery_trouble,
    "as_choices": lambda values: [(value, value) for value in values],
    "viewer_url": _viewer_url,
    "address": lambda study: f"/lookup?{urlencode({'study_uid': study.uid})}",
    "moment": lambda seconds: f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}",
    "dicom_date": lambda text: re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text),
    "sentence": lambda text: text[:1].upper() + text[1:],
    "percent": "{:.0%}".format,
    "thousands": "{:,}".format,
    "stated": lambda keys: {name: value for name, value in asdict(keys).items() if value},
}
