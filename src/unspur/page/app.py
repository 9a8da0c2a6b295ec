"""The page's addresses. Each hands a request to `Review`, and the answer to a template.

Every view sits at the top level, so that the same relative links work from all of them.
"""

import mimetypes
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import Field
from starlette.exceptions import HTTPException

from unspur.commands.amend import Amendment
from unspur.data.answers import Answer
from unspur.data.images import UnreadableImage
from unspur.errors import InputError
from unspur.page.guard import Guard, Keys
from unspur.page.refusals import told
from unspur.page.render import render_view
from unspur.page.session import PICTURES_A_PAGE, NoSuchImage, Review, page_of
from unspur.progress import log

_STATIC = Path(__file__).with_name("static")
# What the list of classes highlights, if not a class: the entry above them, or nothing.
_ALL_CLASSES = -1
_NO_ENTRY = -2

# On Windows these come from the registry, where scripts are often text/plain, and would not run.
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}

ClassIndex = Annotated[int | None, Query(alias="class")]
ClassName = Annotated[str | None, Query(alias="class")]
Answers = Annotated[dict[int, Answer], Body()]
Page = Annotated[int, Query(ge=0, le=10**9)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Body(embed=True)]
Number = Annotated[int, Body(embed=True)]
Method = Annotated[Literal["auto", "blend"], Body(embed=True)]
State = dict[str, Any]


def build_app(review: Review, keys: Keys, *, proxy_url: str | None = None) -> FastAPI:
    # Addresses hold the token, so a tracer elsewhere in the process must not record them.
    unwatched: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
    app = FastAPI(openapi_url=None, redirect_slashes=False, telemetry=unwatched)
    app.add_middleware(Guard, keys=keys, proxy_url=proxy_url)
    for suffix, media_type in _MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.mount("/static", StaticFiles(directory=_STATIC, packages=[("unspur.report", "static")]))
    views = _Views(review, keys)
    for add_routes in (_add_problems, _add_looking, _add_marking, _add_teaching, _add_fixing):
        add_routes(app, review, views)
    return app


class _Views:
    def __init__(self, review: Review, keys: Keys) -> None:
        self._review = review
        self._csrf = keys.csrf

    def part(self, template: str, **values: Any) -> str:
        return render_view(template, outline=self._review.maker.outline(), **values)

    def whole(
        self,
        template: str,
        current: int | None = _NO_ENTRY,
        *,
        step: str = "review",
        status: int = 200,
        **values: Any,
    ) -> Response:
        """``current`` is the class to highlight in the list; None is the entry above them."""
        html = self.part(
            template,
            step=step,
            state=self._review.state(),
            csrf=self._csrf,
            current=_ALL_CLASSES if current is None else current,
            **values,
        )
        return HTMLResponse(html, status)


def _add_problems(app: FastAPI, review: Review, views: _Views) -> None:
    def problem(request: Request, message: str, status: int) -> Response:
        # A view's links are relative to the top level, so they would not work from below it.
        is_view = request.scope["path"].count("/") == 1
        if "text/html" not in request.headers.get("accept", ""):
            return JSONResponse({"detail": message}, status)
        with suppress(InputError):  # the run itself is damaged, so there is no frame to show
            if is_view:
                return views.whole("problem.html", status=status, message=message)
        return Response(message, status, media_type="text/plain")

    @app.exception_handler(InputError)
    def refuse(request: Request, error: InputError) -> Response:
        if isinstance(error, UnreadableImage):
            log.warning("%s", error)  # the file's name may be a patient's, so it stays here
            return problem(request, f"That image cannot be read: {error.reason}.", 404)
        return problem(request, told(error), 404 if isinstance(error, NoSuchImage) else 400)

    @app.exception_handler(RequestValidationError)
    def malformed(request: Request, error: RequestValidationError) -> Response:
        field = error.errors()[0]["loc"][-1]
        return problem(request, f"The “{field}” given is not valid.", 422)

    @app.exception_handler(HTTPException)
    def missing(request: Request, error: HTTPException) -> Response:
        return problem(request, "There is no such page.", error.status_code)


def _add_looking(app: FastAPI, review: Review, views: _Views) -> None:
    @app.get("/")
    def home(class_index: ClassIndex = None, page: Page = 0) -> Response:
        shown, more = review.cards(class_index, page)
        return views.whole("review.html", class_index, cards=shown, more=more, page=page)

    @app.get("/cards", response_class=HTMLResponse)
    def cards(class_index: ClassIndex = None, page: Page = 0) -> str:
        shown, _ = review.cards(class_index, page)
        return views.part("cards.html", cards=shown)

    @app.get("/search")
    def search(q: str = "", concept: str = "", low: bool = False) -> Response:
        lookup = review.look_up(concept, low=low) if concept else review.search(q)
        return views.whole("search.html", lookup=lookup)

    @app.get("/search/cards", response_class=HTMLResponse)
    def found(concept: str, low: bool = False) -> str:
        return views.part("found.html", lookup=review.look_up(concept, low=low))

    @app.post("/warm")
    def warm() -> None:
        review.warm()

    @app.get("/image/{picture_id}")
    def image(
        picture_id: int,
        large: bool = False,
        box: Annotated[tuple[Fraction, Fraction, Fraction, Fraction] | None, Query()] = None,
        close: bool = False,
        heat: str | None = None,
        looks: Literal["before", "after"] | None = None,
    ) -> Response:
        jpeg = review.image(picture_id, large=large, box=box, close=close, heat=heat, looks=looks)
        return Response(jpeg, media_type="image/jpeg")

    @app.get("/drawing")
    def drawing(name: str) -> Response:
        return Response(review.maker.drawing(name), media_type="image/jpeg")

    @app.get("/why/{picture_id}", response_class=HTMLResponse)
    def why(picture_id: int) -> str:
        pickable = review.is_training(picture_id)
        return views.part("why.html", why=review.why(picture_id), pickable=pickable)


def _add_marking(app: FastAPI, review: Review, views: _Views) -> None:
    @app.get("/state")
    def state() -> State:
        return review.state()

    @app.get("/marks")
    def marks() -> Response:
        return views.whole("marks.html", step="marks", entries=review.entries())

    @app.get("/marks/list", response_class=HTMLResponse)
    def entries() -> str:
        return views.part("list.html", entries=review.entries())

    @app.post("/marks")
    def amend(amendment: Amendment) -> State:
        step, said = review.history.amend(amendment)
        return review.state() | {"step": step, "said": said}

    @app.post("/marks/undo")
    def undo(step: Number) -> State:
        said = review.history.undo(step)
        return review.state() | {"said": said}


def _add_teaching(app: FastAPI, review: Review, views: _Views) -> None:
    @app.post("/concepts")
    def define(name: Text, images: Annotated[list[int], Body()]) -> dict[str, str]:
        return {"concept": review.define(name, images)}

    @app.post("/concepts/rename")
    def rename(concept: Text, name: Text) -> State:
        review.run.rename(concept, name)
        return review.state()

    @app.post("/concepts/forget")
    def forget(concept: Text) -> State:
        review.run.forget(concept)
        return review.state()

    @app.post("/answers")
    def correct(concept: Text, answers: Answers) -> State:
        before = review.answer(concept, answers)
        return review.state() | {"before": before}

    @app.get("/teach")
    def questions(concept: str, class_name: ClassName = None) -> Response:
        return views.whole("teach.html", teaching=review.teaching(concept, class_name))

    @app.post("/teach")
    def answer(concept: Text, answers: Answers, class_name: ClassName = None) -> dict[str, Any]:
        before = review.answer(concept, answers)
        teaching = review.teaching(concept, class_name)
        names = ("lesson", "answered", "taught")
        parts = {name: views.part(f"{name}.html", teaching=teaching) for name in names}
        return {"before": before, "next": teaching.next, "parts": parts}

    @app.get("/pick")
    def pick(class_index: ClassIndex = None, page: Page = 0) -> Response:
        pictures, more = review.wall(class_index, page)
        return views.whole("pick.html", class_index, pictures=pictures, more=more, page=page)


def _add_fixing(app: FastAPI, review: Review, views: _Views) -> None:
    @app.get("/fix")
    def fix() -> Response:
        return views.whole("fix.html", step="fix")

    @app.get("/result", response_class=HTMLResponse)
    def result() -> str:
        outcome = review.outcome()
        return views.part(
            "result.html",
            outcome=outcome,
            stale=review.state()["stale"],
            downloads=review.downloads.offered(review.sets.largest()),
            choices=review.sets.unmeasured() if outcome else [],
            needs_outputs=review.run.context.has_table,
        )

    @app.get("/changed")
    def changed(kind: int = 0, page: Page = 0) -> Response:
        strip = review.changed(kind)
        pictures, more = page_of(strip.pictures, page, PICTURES_A_PAGE)
        return views.whole(
            "changed.html",
            step="fix",
            strip=strip,
            pictures=pictures,
            kind=kind,
            page=page,
            more=more,
        )

    @app.post("/fix")
    def start(method: Method = "auto") -> State:
        review.start_fix(method)
        return review.state()

    @app.post("/probe")
    def probe(concept: Text) -> State:
        review.start_probe(concept)
        return review.state()

    @app.post("/fix/revert")
    def revert(fix: Text) -> State:
        review.start_revert(fix)
        return review.state()

    @app.post("/held-out")
    def measure(
        name: Annotated[str, Body()] = "",
        choice: Annotated[str | None, Body()] = None,
        batch: Annotated[int | None, Body()] = None,
    ) -> State:
        review.start_measuring(name, choice, batch)
        return review.state()

    @app.post("/held-out/remove")
    def remove_set(name: Text) -> State:
        review.remove_set(name)
        return review.state()

    @app.post("/marks/restore")
    def restore_marks() -> State:
        review.run.restore_marks()
        return review.state()

    @app.post("/controls")
    def controls() -> State:
        review.start_controls()
        return review.state()

    @app.post("/uploads")
    def begin_upload(files: Number, size: Number) -> dict[str, int]:
        return {"batch": review.uploads.begin(files, size)}

    @app.post("/uploads/{batch}")
    async def upload(batch: int, name: str, request: Request) -> None:
        await review.uploads.save(batch, name, request.stream())

    @app.post("/job/cancel")
    def cancel() -> State:
        review.job.cancel()
        return review.state()

    @app.post("/job/dismiss")
    def dismiss(number: Number) -> None:
        review.job.dismiss(number)

    @app.post("/download/{name}")
    def prepare(name: str) -> dict[str, str]:
        return {"name": review.download(name).name}

    @app.get("/download/{name}")
    def download(name: str) -> Response:
        file = review.download(name)
        return FileResponse(file, filename=file.name, media_type="application/octet-stream")
