"""How quickly the review page answers, as Chromium sees it.

    python -m benchmarks.page [RUN ...] [--images 100000] [--classes 200]

Times each RUN (on a copy, so its marks are left alone) and then a synthetic run. The server is
the real ``unspur review``, in its own process. Needs Chromium on PATH and the default encoder.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

import unspur
from benchmarks.tasks import markdown
from unspur.concepts import vocabulary
from unspur.encode.encoder import Encoder

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PHOTOS = 400
REPEATS = 8

# Each of these resolves to milliseconds on the page's own clock, once the result is painted.
PAINTED = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
SCREEN = f"""async () => {{
    const shown = [...document.images].filter((i) => i.getBoundingClientRect().top < innerHeight);
    await Promise.all(shown.map((image) => image.decode()));
    {PAINTED}
    return performance.now();
}}"""
MARK = f"""async (card) => {{
    const start = performance.now();
    await new Promise((done, fail) => {{
        setTimeout(() => fail(new Error("The mark was not saved.")), 30_000);
        new MutationObserver(done).observe(card, {{ attributeFilter: ["data-verdict"] }});
        card.querySelector("[data-action=shortcut]").click();
    }});
    {PAINTED}
    return performance.now() - start;
}}"""

ANSWER = f"""async (said) => {{
    const taught = document.querySelector("#taught");
    const start = performance.now();
    await new Promise((done, fail) => {{
        setTimeout(() => fail(new Error("The answer was not saved.")), 30_000);
        new MutationObserver(done).observe(taught, {{ childList: true }});
        document.querySelector(`.chosen [data-answer=${{said}}]`).click();
    }});
    {PAINTED}
    return performance.now() - start;
}}"""


def synthetic_run(folder: Path, images: int, classes: int) -> Path:
    """Made-up embeddings, each class near its own phrase and a planted one, and real files.

    Every row is a link to one of a few hundred 640 by 480 JPEGs, so the run is quick to make.
    """
    rng = np.random.default_rng(0)
    phrases = vocabulary.phrases()
    chosen = [phrases[i] for i in rng.choice(len(phrases), 2 * classes, replace=False)]
    text = vocabulary.vectors(Encoder.choose(exact=True), chosen)
    text -= text.mean(axis=0)
    y = np.arange(images) % classes
    planted = np.where(rng.random(images) < 0.9, y, rng.integers(classes, size=images))
    vectors = 0.03 * rng.standard_normal((images, text.shape[1]), np.float32)
    vectors += text[y] + text[classes + planted]
    for number in range(PHOTOS):
        blotches = Image.fromarray(rng.integers(256, size=(60, 80, 3), dtype=np.uint8))
        blotches.resize((640, 480)).save(folder / f"{number}.jpg")
    files = [str(folder / f"row-{row}.jpg") for row in range(images)]
    for file, number in zip(files, rng.integers(PHOTOS, size=images), strict=True):
        Path(file).hardlink_to(folder / f"{number}.jpg")
    table = pd.DataFrame({"path": files, "label": np.array(chosen)[y], "row": range(images)})
    # Without units of their own, the links to one file would count as one image.
    return unspur.find(table, folder / "synthetic", embeddings=vectors, unit="row").path


def measure(browser: Browser, run: Path) -> dict[str, str]:
    command = [sys.executable, "-c", "from unspur.cli import main; main()"]
    began = time.perf_counter()
    with subprocess.Popen(
        [*command, "review", run, "--no-browser"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.set_default_timeout(120_000)
            assert server.stdout is not None
            address = server.stdout.readline().strip()
            start = time.perf_counter() - began
            page.goto(address, wait_until="domcontentloaded")
            first = page.evaluate(SCREEN)
            page.wait_for_load_state("networkidle")
            marks = [card.evaluate(MARK) for card in page.locator(".card").all()[:REPEATS]]
            with page.expect_response("**/warm"):
                page.focus("#phrase")
            phrases = [search(page) for _ in range(REPEATS)]
            answers = teach(page)
            page.close()
        finally:
            server.terminate()
    counts = unspur.Run(run).training.counts
    return {
        "run": run.name,
        "images": f"{counts.sum():,}",
        "classes": str(len(counts)),
        "server start, s": f"{start:.1f}",
        "first screen, ms": f"{first:.0f}",
        "mark, ms": spread(marks),
        "new phrase, ms": spread(phrases),
        "answer, ms": spread(answers),
    }


def search(page: Page) -> float:
    """From Enter to the pictures on screen, for a phrase that no cache has seen."""
    page.fill("#phrase", f"a ruler marked {uuid.uuid4().hex[:8]}")
    with page.expect_navigation(wait_until="domcontentloaded"):
        page.keyboard.press("Enter")
    took = page.evaluate(SCREEN)
    assert page.locator(".lookup").count(), page.inner_text("main")
    page.wait_for_load_state("networkidle")
    return took


def teach(page: Page) -> list[float]:
    """From a click to the new counts and exceptions, for the first card that can be taught."""
    page.click(".brand")
    page.locator("a.teach").first.click()
    page.wait_for_selector(".chosen")
    page.wait_for_load_state("networkidle")
    return [page.evaluate(ANSWER, "no" if turn % 2 else "yes") for turn in range(REPEATS)]


def spread(times: list[float]) -> str:
    return f"{statistics.median(times):.0f} (slowest {max(times):.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--images", type=int, default=100_000, help="0 skips the synthetic run")
    parser.add_argument("--classes", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        runs = []
        for number, run in enumerate(options.runs):
            runs.append(shutil.copytree(run, Path(scratch, f"run {number}", run.resolve().name)))
            for name in ("marks.json", "answers.json"):
                (runs[-1] / name).unlink(missing_ok=True)
        if options.images:
            runs.append(synthetic_run(Path(scratch), options.images, options.classes))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        print(markdown([measure(browser, run) for run in runs]))


if __name__ == "__main__":
    main()
