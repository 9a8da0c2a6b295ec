"""Draw artefacts on a task's images, to make tasks whose answer is known by construction.

    python -m benchmarks.planting ORDINARY TASK --out FOLDER --artefacts NAME...

writes an ordinary task, in which each artefact is on a quarter of one of the largest classes.
"""

import argparse
import io
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from benchmarks.tasks import Task, load_tasks

Artefact = Callable[[Image.Image, np.random.Generator], Image.Image]

_CANVAS = 448  # things are drawn at this size and reduced, so that their edges are smooth


def stamp(picture, rng, *, draw, width, opacity=1.0, place=None):
    """Lay a drawing over the picture.

    ``width`` is its share of the picture's side. ``place`` is its top left corner, as shares of
    the room that is left; without one, it lies anywhere.
    """
    drawing = draw(rng)
    side = round(width * _CANVAS)
    drawing = drawing.resize((side, max(1, round(side * drawing.height / drawing.width))))
    across, down = rng.random(2) if place is None else place
    corner = round(across * (_CANVAS - drawing.width)), round(down * (_CANVAS - drawing.height))
    layer = Image.new("RGBA", (_CANVAS, _CANVAS))
    layer.paste(drawing, corner)
    layer.putalpha(layer.getchannel("A").point(lambda level: round(level * opacity)))
    layer = layer.resize(picture.size, Image.Resampling.LANCZOS)
    return Image.alpha_composite(picture.convert("RGBA"), layer).convert("RGB")


def logo(rng):
    drawing = Image.new("RGBA", (96, 96))
    pen = ImageDraw.Draw(drawing)
    pen.ellipse((0, 0, 95, 95), fill=(20, 60, 200))
    pen.regular_polygon((48, 50, 34), 3, fill=(255, 255, 255))
    return drawing


def arrow(rng):
    """It points another way in each picture."""
    drawing = Image.new("RGBA", (96, 96))
    outline = [(4, 42), (58, 42), (58, 26), (92, 48), (58, 70), (58, 54), (4, 54)]
    ImageDraw.Draw(drawing).polygon(outline, fill=(0, 230, 230))
    return drawing.rotate(rng.uniform(0, 360), Image.Resampling.BILINEAR)


def ruler(rng):
    drawing = Image.new("RGBA", (240, 36), (235, 230, 210))
    pen = ImageDraw.Draw(drawing)
    for tick in range(1, 20):
        pen.line((12 * tick, 0, 12 * tick, 14 if tick % 5 else 26), fill=(20, 20, 20), width=3)
    return drawing


def lettering(text, colour):
    font = ImageFont.load_default(48)
    _, _, right, bottom = font.getbbox(text)
    drawing = Image.new("RGBA", (right, bottom + 4))
    ImageDraw.Draw(drawing).text((0, 0), text, font=font, fill=colour)
    return drawing


def date(rng):
    """Its digits differ in each picture."""
    day, month, year = rng.integers((1, 1, 10), (29, 13, 25))
    return lettering(f"{day:02} {month:02} '{year}", (255, 140, 20))


def credit(rng):
    """Thin strokes, with the picture showing between them."""
    return lettering("Photo by A. N. Other", (255, 255, 255))


def watermark(rng):
    return lettering("SAMPLE", (255, 255, 255))


def tinted(picture, rng):
    gains = np.array([0.85, 1.0, 1.2])
    return Image.fromarray((np.asarray(picture) * gains).clip(0, 255).astype(np.uint8))


def grainy(picture, rng):
    noise = rng.normal(0, 12, (picture.height, picture.width, 1))
    return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


def blurred(picture, rng):
    return picture.filter(ImageFilter.GaussianBlur(min(picture.size) / 80))


def compressed(picture, rng):
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=15)
    return Image.open(stream).convert("RGB")


THINGS: dict[str, Artefact] = {
    "logo": partial(stamp, draw=logo, width=0.14, place=(0.95, 0.05)),
    "moving logo": partial(stamp, draw=logo, width=0.14),
    "small logo": partial(stamp, draw=logo, width=0.07),
    "tiny logo": partial(stamp, draw=logo, width=0.04),
    "faint logo": partial(stamp, draw=logo, width=0.14, opacity=0.4),
    "arrow": partial(stamp, draw=arrow, width=0.2),
    "ruler": partial(stamp, draw=ruler, width=0.45),
    "date": partial(stamp, draw=date, width=0.35, place=(0.95, 0.95)),
    "watermark": partial(stamp, draw=watermark, width=0.5, opacity=0.45, place=(0.5, 0.5)),
}
LOOKS: dict[str, Artefact] = {
    "tint": tinted,
    "grain": grainy,
    "blur": blurred,
    "compression": compressed,
}
ARTEFACTS = THINGS | LOOKS
THIN_THINGS = {"lettering": partial(stamp, draw=credit, width=0.6, place=(0.1, 0.95))}


def plant(
    rows: pd.DataFrame, artefact: str, class_name: str, share: float, folder: Path
) -> pd.DataFrame:
    """``rows`` with the artefact on a ``share`` of one class, whose ``group`` is then ``artefact``.

    ``rows`` has ``label`` and absolute ``path``. The edited pictures are written to ``folder``
    without loss and in their own format, so that nothing else sets them apart.
    """
    rows = rows.reset_index(drop=True).assign(group="clean")
    members = rows.index[rows["label"] == class_name]
    chosen = np.random.default_rng(0).permutation(members)[: round(share * len(members))]
    for row in chosen:
        rows.loc[row, ["path", "group"]] = (
            _drawn(artefact, rows.at[row, "path"], row, folder),
            "artefact",
        )
    return rows


def write_task(task: Task, artefacts: list[str], out: Path) -> None:
    """From the task's fair images. Each clean test image is listed again with each artefact."""
    name = f"{task.name}+{'+'.join(artefacts)}".replace(" ", "-")
    fair = task.train.with_name(f"{task.name}.fair.csv")
    train = task.rows(fair).assign(path=task.files(fair), group="clean")
    clean = task.rows("test").assign(path=task.files("test")).query("group == 'clean'")
    classes = train["label"].value_counts().index
    tests = [clean]
    for artefact, class_name in zip(artefacts, classes, strict=False):
        planted = plant(train, artefact, class_name, 0.25, out)
        has_it = planted["group"] == "artefact"
        train.loc[has_it, "path"] = planted["path"]
        train.loc[has_it, "group"] = artefact
        paths = [_drawn(artefact, file, row, out / "test") for row, file in clean["path"].items()]
        tests.append(clean.assign(path=paths, group=artefact))
    train.to_csv(out / f"{name}.train.csv", index=False)
    pd.concat(tests).to_csv(out / f"{name}.test.csv", index=False)

    listing = out / "tasks.json"
    listed = json.loads(listing.read_text()) if listing.exists() else {}
    listed[name] = {
        "folder": ".",
        "class": classes[0],
        "side": task.side,
        "shortcuts": {},
        "marks": [],
    }
    listing.write_text(json.dumps(listed))


def _drawn(artefact: str, file: str, seed: int, folder: Path) -> str:
    target = folder / artefact / Path(file).name
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.open(file).convert("RGB")
        edited = (ARTEFACTS | THIN_THINGS)[artefact](picture, np.random.default_rng(seed))
        edited.save(target, lossless=True, quality=100)
    return str(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("task")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--artefacts", nargs="+", required=True, choices=[*ARTEFACTS, *THIN_THINGS])
    options = parser.parse_args()
    [task] = load_tasks(options.folder, [options.task])
    write_task(task, options.artefacts, options.out.resolve())


if __name__ == "__main__":
    main()
