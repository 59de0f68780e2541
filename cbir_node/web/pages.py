"""The pages, all behind the login."""

from dataclasses import asdict, replace
from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from cbir_node.services.access import accounts
from cbir_node.services.admin import overview
from cbir_node.services.archive.status import crawl_status
from cbir_node.services.intake.queue import hurry_for_reader
from cbir_node.services.reader import comparison, fetching, lookup, study_list
from cbir_node.services.reader.choosing import Asked
from cbir_node.services.reader.correcting import can_dismiss, can_draw, marking_of
from cbir_node.services.search.records import state_counts
from cbir_node.services.search.study_keys import is_one_patient
from cbir_node.web import schemas
from cbir_node.web.access import Administrator, OwnNode, Reader, csrf_token, reader
from cbir_node.web.rendering import render

router = APIRouter(dependencies=[Depends(reader)], include_in_schema=False)


@router.get("/")
def home(
    request: Request, node: OwnNode, user: Reader, query: Annotated[schemas.HomeListing, Query()]
) -> Response:
    rows, has_more = study_list.study_list(node, user, query.selection, query.offset, query.limit)
    categories = dict.fromkeys(one for name in node.analyses for one in node.settings.labels.of(name))
    choices: dict[str, Any] = {
        "analyses": node.analyses,
        "categories": categories,
        "today": date.fromtimestamp(node.now()),
    }
    return render(
        request,
        "studies.html",
        query=query,
        studies=rows,
        has_more=has_more,
        counts=state_counts(node),
        **choices,
    )


@router.get("/lookup")
def look_up(
    request: Request, node: OwnNode, user: Reader, query: Annotated[schemas.Lookup, Query()]
) -> Response:
    if not (keys := query.keys):
        return RedirectResponse("/", 303)
    # A worklist's link may have a blank for each field that the RIS does not know.
    if stated := replace(keys, **{name: None for name, value in asdict(keys).items() if value == ""}):
        keys = stated
    # Without a UID, nothing is shown until all that was fetched is here: the first may be another patient's.
    pending, problems = fetching.progress(node, query.awaiting)
    found = [] if pending and not keys.study_uid else lookup.candidates(node, user, keys, is_typed=True)
    shared: dict[str, Any] = {"query": query, "keys": keys, "pending": pending, "problems": problems}
    if not found:
        return render(request, "unknown.html", **shared)
    if len(found) > 1:
        return render(
            request, "candidates.html", studies=found, is_one_patient=is_one_patient(found), **shared
        )
    hurry_for_reader(node, found[0])
    stamp = comparison.stamp(node, found[0], user, pending, problems)
    if request.headers.get("X-Refresh") == stamp:
        return Response(status_code=204)
    count = query.count or node.settings.reports.similar_cases
    asked = Asked(query.finding, query.case, keys.key or keys.q or "")
    made = comparison.compare(node, user, found[0], asked, count, query.filters)
    shared |= {"marking": marking_of(made.study), "can_dismiss": made.chosen and can_dismiss(made.chosen)}
    shared["can_draw"] = can_draw(made.study)
    return render(request, "lookup.html", made=made, study=made.study, count=count, stamp=stamp, **shared)


@router.get("/admin")
def operation(request: Request, node: OwnNode, user: Administrator) -> Response:
    return render(request, "operation.html", now=overview.operation(node, user), crawl=crawl_status(node))


@router.get("/session")
def session(request: Request, user: Reader) -> dict[str, str]:
    """Tell an open page who is logged in now."""
    return {"user": user.name, "csrf_token": csrf_token(request)}


@router.post("/logout", status_code=204)
def log_out(request: Request, node: OwnNode, user: Reader) -> None:
    accounts.log_out(node, request.session.pop("secret", ""), user.address)
