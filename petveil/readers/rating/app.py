"""The HTTP interface. A browser gets the questions and the pixels of its own pair, never an id or a path."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import xxhash
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field, StrictInt

from petveil import web
from petveil.errors import PetveilError
from petveil.readers.rating.log import RatingLog, StoredPicture, Turn
from petveil.readers.rating.study import Study
from petveil.report.page import data_url
from petveil.settings.readers import OVERALL


class Reader(NamedTuple):
    number: int
    name: str


class Answer(BaseModel):
    ticket: str = Field(pattern=r"^[0-9a-f]{1,64}$")
    scores: dict[str, StrictInt]
    seconds: float = Field(ge=0, allow_inf_nan=False)


def make_app(study: Study, log: RatingLog) -> FastAPI:
    app = web.guarded_app(None)
    description = _describe_study(study, log)
    description["edition"] = xxhash.xxh3_64_hexdigest(json.dumps(description).encode())

    def next_turn(reader: Reader) -> Turn:
        with log.transaction():
            if study.reliability.adaptive:
                from petveil.readers.rating.reliability import deal_hand

                deal_hand(log, reader.number, study.reliability.attribute, study.reliability.target)
            return log.turn(reader.number)

    def identify(secret: Annotated[str, Depends(web.secret_of)]) -> Reader:
        if found := log.reader_with(secret):
            return Reader(*found)
        raise HTTPException(401, web.INVALID_LINK)

    @app.get("/api/study")
    def read_study(reader: Annotated[Reader, Depends(identify)]) -> Response:
        return JSONResponse(description | {"reader": reader.name})

    @app.get("/api/turn")
    def read_turn(reader: Annotated[Reader, Depends(identify)]) -> Response:
        return JSONResponse(_describe_turn(next_turn(reader)))

    @app.get("/api/edition", dependencies=[Depends(identify)])
    def read_edition() -> Response:
        """Open pages keep asking, to learn that the wording has changed or that their link is off."""
        return JSONResponse({"edition": description["edition"]})

    @app.post("/api/start")
    def start(reader: Annotated[Reader, Depends(identify)]) -> Response:
        log.finish_guide(reader.number)
        return read_turn(reader)

    @app.post("/api/ratings")
    def rate(reader: Annotated[Reader, Depends(identify)], answer: Answer) -> Response:
        low, high = study.scale.low, study.scale.high
        if set(answer.scores) != set(study.questions) or not all(low <= s <= high for s in answer.scores.values()):
            raise HTTPException(422, f"A rating needs a score from {low} to {high} for each question.")
        with log.transaction():
            if not log.rate(reader.number, answer.ticket, answer.scores, round(answer.seconds, 2)):
                raise HTTPException(409, "That pair was already rated, or has left the study.")
            turn = next_turn(reader)
        return JSONResponse(_describe_turn(turn))

    @app.exception_handler(RequestValidationError)
    def refuse(_request: Request, _error: RequestValidationError) -> Response:
        return JSONResponse({"detail": "A rating needs a ticket, whole-number scores and seconds."}, 422)

    @app.exception_handler(PetveilError)
    def fail(_request: Request, error: PetveilError) -> Response:
        """A full or lost disk. The cause names a path, so it goes to the console; the page keeps trying."""
        logging.getLogger(__name__).error("petveil: cannot save: %s", error)
        return JSONResponse({"detail": "The server cannot save."}, 503)

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return app


def _describe_study(study: Study, log: RatingLog) -> dict[str, Any]:
    images = log.images()
    wording = {a.name: (a.label or a.name.replace("_", " ").capitalize(), a.help) for a in study.attributes}
    wording[OVERALL] = ("Overall", "")
    examples: dict[str, list[dict[str, Any]]] = {name: [] for name in wording}
    for example in study.examples:
        pictures = [_describe_picture(log.picture(images[name].number)) for name in example.images]
        examples[example.attribute].append({"score": example.score, "caption": example.caption, "pictures": pictures})
    return {
        "title": study.title,
        "guide": study.guide,
        "open_ended": study.reliability.adaptive,
        "scale": study.scale.model_dump(),
        "questions": [
            {"name": name, "label": label, "help": text, "examples": examples[name]}
            for name, (label, text) in wording.items()
        ],
    }


def _describe_turn(turn: Turn) -> dict[str, Any]:
    return vars(turn) | {"pictures": [_describe_picture(picture) for picture in turn.pictures]}


def _describe_picture(picture: StoredPicture) -> dict[str, Any]:
    """Sent inline: a picture with no address cannot be fetched early, again or by another reader."""
    return {"source": data_url(picture.png, "image/png"), "region": picture.region}
