"""Take the docs' screenshot of the review page, with the example image. Needs chromium on PATH.

With `--time-large-cohort`, print instead how long the live page takes to open with 50,000 synthetic rows.
"""

import shutil
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from skimage.data import retina

import venule
from benchmarks.docs_tables import DOCS_DIRECTORY
from tests.store.factories import create_output_directory
from venule.review.server import create_server
from venule.review.server_state import ServerState
from venule.store.directory import open_store

LARGE_ROW_COUNT = 50_000


@contextmanager
def open_browser(output_directory):
    """Yield a blank 1280 by 720 tab, and the URL of a review server for `output_directory`."""
    with closing(ServerState(output_directory, print)) as state, sync_playwright() as playwright:
        server, url = create_server(state, 0)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": 1280, "height": 720}), url


def take_screenshot(output_directory):
    """Save the viewer, with the Swap tool hovering over a trunk of zone B."""
    with open_browser(output_directory) as (page, url):
        page.goto(url)
        page.click(".card")
        page.click("#tool-swap", timeout=60_000)
        label = page.locator("#shapes text.artery").first.bounding_box()
        page.mouse.move(label["x"] + label["width"] / 2, label["y"] + label["height"] / 2)
        expect(page.locator("#highlight .selection")).to_be_visible(timeout=60_000)
        page.screenshot(path=DOCS_DIRECTORY / "pictures/review.jpg", quality=85)


def time_large_cohort(output_directory):
    """Print the seconds to start the server and to draw the first cards, for perturbed copies of a measured row."""
    with open_store(output_directory) as store:
        (row,) = store.iter_rows()
    generator = np.random.default_rng(0)
    numbers = {column: value for column, value in row.values.items() if isinstance(value, float)}
    rows = (
        dict(zip(numbers, (generator.normal(1, 0.05, len(numbers)) * [*numbers.values()]).tolist(), strict=True))
        | {column: path.replace(row.key, f"eye{index}") for column, path in row.files.items()}
        | {"path": f"eye{index}.jpg", "id": index // 2, "eye": "LR"[index % 2], "visit": 1, "age": 40 + index % 41}
        for index in range(LARGE_ROW_COUNT)
    )
    large_directory = create_output_directory(output_directory.with_name("large"), rows)
    start = time.perf_counter()
    with open_browser(large_directory) as (page, url):
        print(f"Server and browser started in {time.perf_counter() - start:.1f} s")
        for _ in range(3):
            page.goto("about:blank")
            start = time.perf_counter()
            page.goto(url, wait_until="commit")
            page.wait_for_selector(".card")
            print(f"Page of {LARGE_ROW_COUNT:,} rows opened in {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name).resolve()
        Image.fromarray(retina()).save(directory / "retina.png")
        (directory / "visits.csv").write_text("path,id,visit\nretina.png,7,baseline\n")
        venule.run("measure", directory / "visits.csv", directory / "out")
        (time_large_cohort if "--time-large-cohort" in sys.argv else take_screenshot)(directory / "out")
