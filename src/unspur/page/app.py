"""The page's addresses. Each hands a request to `Review`, and the answer to a template.

Every view sits at the top level, so that the same relative links work from all of them.
"""

from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from unspur.data.images import UnreadableImage
from unspur.errors import InputError
from unspur.page.guard import Guard, Keys
from unspur.page.job import Job, Status
from unspur.page.render import STATIC, render
from unspur.page.session import NoSuchImage, Review
from unspur.page.views import Picture
from unspur.progress import log
from unspur.store.marks_file import Mark

_MOST_EXAMPLES = 100

ClassIndex = Annotated[int | None, Query(alias="class")]
Page = Annotated[int, Query(ge=0, le=10**9)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Verdict(BaseModel):
    concept: str
    class_name: str | None
    verdict: Literal["shortcut", "fine"]
    reason: str = Field("", max_length=2000)
    examples: list[int] = Field([], max_length=_MOST_EXAMPLES)

    def as_mark(self) -> Mark:
        return Mark(self.concept, self.class_name, self.verdict == "fine", self.reason)


class Change(BaseModel):
    put: Verdict | None = None
    drop: Verdict | None = None


class Undo(BaseModel):
    step: int


def build_app(review: Review, keys: Keys, *, proxy_url: str | None = None) -> FastAPI:
    # Addresses hold the token, so a tracer elsewhere in the process must not record them.
    unwatched: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=unwatched)
    app.add_middleware(Guard, keys=keys, proxy_url=proxy_url)
    app.mount("/static", StaticFiles(directory=STATIC))
    job = Job(review.fix, then=review.outcome)

    def view(template: str, current: int | None = -2, status: int = 200, **values: Any) -> Response:
        """``current`` is the class to highlight in the list; None is the entry above them."""
        values = {"step": "review", "current": -1 if current is None else current} | values
        frame = {"outline": review.deck.outline(), "state": review.marks(), "csrf": keys.csrf}
        return _html(render(template, source=_source, live=True, **frame, **values), status)

    @app.exception_handler(InputError)
    def refuse(request: Request, error: InputError) -> Response:
        status, message = 404 if isinstance(error, NoSuchImage) else 400, str(error)
        if isinstance(error, UnreadableImage):
            log.warning("%s", error)  # the file's name may be a patient's, so it stays here
            status, message = 404, f"That image cannot be read: {error.reason}."
        if "text/html" not in request.headers.get("accept", ""):
            return JSONResponse({"detail": message}, status)
        try:
            return view("problem.html", status=status, message=message)
        except InputError:  # the run itself is damaged, so there is no frame to show
            return Response(message, status, media_type="text/plain")

    @app.get("/")
    def cards(class_index: ClassIndex = None, page: Page = 0) -> Response:
        shown, more = review.cards(class_index, page)
        return view("review.html", class_index, cards=shown, more=more, page=page)

    @app.get("/search")
    def search(
        q: str = "", example: Annotated[list[int] | None, Query(max_length=_MOST_EXAMPLES)] = None
    ) -> Response:
        return view("search.html", lookup=review.look_up(q, example or []))

    @app.get("/pick")
    def pick(class_index: ClassIndex = None, page: Page = 0) -> Response:
        pictures, more = review.wall(class_index, page)
        return view("pick.html", class_index, pictures=pictures, more=more, page=page)

    @app.get("/image/{picture_id}")
    def image(
        picture_id: int,
        large: bool = False,
        box: Annotated[tuple[Fraction, Fraction, Fraction, Fraction] | None, Query()] = None,
        heat: str | None = None,
    ) -> Response:
        jpeg = review.image(picture_id, large=large, box=box, heat=heat)
        return Response(jpeg, media_type="image/jpeg")

    @app.get("/why/{picture_id}")
    def why(picture_id: int) -> Response:
        values = {"why": review.why(picture_id), "pickable": review.is_training(picture_id)}
        return _html(render("why.html", source=_source, live=True, **values))

    @app.post("/warm")
    def warm() -> None:
        review.warm()

    @app.get("/marks")
    def marks() -> dict[str, Any]:
        return review.marks()

    @app.post("/marks")
    def change(change: Change) -> dict[str, Any]:
        put, drop = (mark.as_mark() if mark else None for mark in (change.put, change.drop))
        step = review.change(put, drop, change.put.examples if change.put else [])
        return review.marks() | {"step": step}

    @app.post("/marks/undo")
    def undo(undo: Undo) -> dict[str, Any]:
        review.undo(undo.step)
        return review.marks()

    @app.get("/fix")
    def result() -> Response:
        outcome = None if job.status.state == "running" else review.outcome()
        return view("fix.html", step="fix", outcome=outcome)

    @app.post("/fix")
    def start() -> None:
        job.start()

    @app.post("/fix/cancel")
    def cancel() -> None:
        job.cancel()

    @app.get("/fix/progress")
    def progress() -> Status:
        return job.status

    return app


def _source(picture: Picture) -> str:
    box = urlencode([("box", f"{edge:.4f}") for edge in picture.box or ()])
    return f"image/{picture.id}" + (box and f"?{box}")


def _html(text: str, status: int = 200) -> Response:
    # A class named after a folder can hold bytes that are not text.
    return HTMLResponse(text.encode(errors="replace"), status)
