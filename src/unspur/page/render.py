"""Fill the page's templates. They build on the report's macros, and add the controls."""

from pathlib import Path
from urllib.parse import urlencode

from unspur.report.render import environment
from unspur.report.views import Picture

_TEMPLATES = Path(__file__).with_name("templates")


def render_view(template: str, **values: object) -> str:
    view = environment(_TEMPLATES).get_template(template)
    text = view.render(source=_address, live=True, **values)
    # A class named after a folder can hold bytes that are not text.
    return text.encode(errors="replace").decode()


def _address(picture: Picture) -> str:
    if picture.drawing:
        return f"drawing?{urlencode({'name': picture.drawing})}"
    query = [("box", f"{edge:.4f}") for edge in picture.box or ()]
    if picture.close:
        query.append(("close", "1"))
    path = f"image/{picture.id}"
    return f"{path}?{urlencode(query)}" if query else path
