"""The HTTP interface of the review app. All but the page's own files needs the token."""

import json
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, FiniteFloat

from petveil import web
from petveil.errors import PetveilError
from petveil.review.desk import Desk, OvertakenError
from petveil.review.layers import View
from petveil.review.runs import Runs
from petveil.stages.review.deciding import Wish
from petveil.storage.files import output_errors
from petveil.storage.release.folder import OutputFolder
from petveil.storage.release.review.decisions import Act
from petveil.storage.store.groups import DamagedResultError


class Asked(BaseModel):
    """A wish, and the scan's `seen` as the page had it."""

    seen: str
    act: Act
    by: str
    reason: str = ""
    with_face: bool = False
    points: tuple[tuple[FiniteFloat, FiniteFloat, FiniteFloat], ...] = ()
    label: tuple[int, FiniteFloat] | None = None
    undoes: str | None = None


def make_app(desk: Desk, runs: Runs, token: str, by: str | None) -> FastAPI:
    app = web.guarded_app(web.LOOPBACK_NAMES)
    api = APIRouter(prefix="/api", dependencies=[Depends(web.requires(token))])

    @api.get("/overview")
    def overview(edition: str = "", revision: str = "") -> Response:
        with output_errors(desk.out):
            run = runs.state()
            return _json(desk.overview(edition, revision, run["is_running"]) | {"run": run, "by": by})

    @api.get("/scans/{scan_id}")
    def describe(scan_id: str) -> Response:
        return _json(desk.describe(scan_id))

    @api.get("/scans/{scan_id}/{layer}")
    def draw(
        scan_id: str,
        layer: Literal["before", "after", "outlines"],
        whole: bool = False,
        mask: str = "",
        frame: int = 0,
        label: float = 0,
    ) -> Response:
        view = View(OutputFolder(desk.out, desk.store), desk.case(scan_id), whole)
        with output_errors(desk.out):
            if layer == "outlines":
                facts, content = view.outlines((desk.case(mask), frame, label) if mask else None)
            else:
                facts, content = view.before() if layer == "before" else view.after()
        return Response(content, headers={"X-Layer": json.dumps(facts)}, media_type="application/octet-stream")

    @api.post("/scans/{scan_id}")
    def decide(scan_id: str, asked: Asked) -> Response:
        decision = desk.decide(scan_id, Wish(**asked.model_dump(exclude={"seen"})), asked.seen)
        return _json({"name": decision.name, "wording": decision.wording})

    @api.post("/apply")
    def apply() -> Response:
        runs.start()
        return _json(runs.state())

    @app.exception_handler(RequestValidationError)
    def refuse(_request: Request, _error: Exception) -> Response:
        return _json({"detail": "That request is not one that the page makes."}, 422)

    @app.exception_handler(PetveilError)
    @app.exception_handler(DamagedResultError)
    def fail(_request: Request, error: Exception) -> Response:
        return _json({"detail": str(error)}, 409 if isinstance(error, OvertakenError) else 422)

    app.include_router(api)
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name may hold bytes that are no UTF-8."""
    return Response(json.dumps(content), status, media_type="application/json")
