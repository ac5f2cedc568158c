import shutil
import threading
from contextlib import ExitStack

import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import venule
from tests import phantoms
from tests.review.phantom_eye import ARTERY_WIDTHS, VEIN_WIDTHS
from venule.review.server import create_server
from venule.review.server_state import ServerState

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def browser():
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_tab(browser):
    """Opens a URL in a new tab of one 1280 by 720 window. A script error or a remote request fails the test."""
    context, errors = browser.new_context(viewport={"width": 1280, "height": 720}), []
    context.set_default_timeout(60_000)
    context.on("weberror", lambda error: errors.append(error.error))
    local_prefixes = ("file:", "blob:", "data:", "http://127.0.0.1:")
    context.on("request", lambda request: request.url.startswith(local_prefixes) or errors.append(request.url))

    def open_url(url):
        (page := context.new_page()).goto(url)
        return page

    yield open_url
    titles = {page.title() for page in context.pages}
    context.close()
    assert titles <= {"Venule review"}
    assert errors == []


@pytest.fixture
def start_server():
    """Serves an output directory from a thread, and returns the URL. `start_server.stop()` stops every server."""
    with ExitStack() as stack:

        def start(output_directory, port=0):
            state = ServerState(output_directory, print)
            server, url = create_server(state, port)
            threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
            for callback in (state.close, server.server_close, server.shutdown):
                stack.callback(callback)
            return url

        start.stop = stack.close
        yield start


@pytest.fixture(scope="package")
def phantom_study(tmp_path_factory):
    """Two measured copies of a phantom with its true masks: `eye.png` and `other.png`, both of participant MRN7."""
    directory = tmp_path_factory.mktemp("phantom")
    for name, pixels in zip(
        ("eye", "classes", "disc"), phantoms.render_phantom_eye(ARTERY_WIDTHS, VEIN_WIDTHS), strict=True
    ):
        Image.fromarray(pixels).save(directory / f"{name}.png")
    Image.open(directory / "eye.png").save(directory / "other.png", compress_level=1)
    rows = "eye.png,MRN7,1,classes.png,disc.png\nother.png,MRN7,2,classes.png,disc.png\n"
    (directory / "list.csv").write_text("path,id,visit,artery_vein_mask,disc_mask\n" + rows)
    venule.run("measure", directory / "list.csv", directory / "out", workers=1)
    return directory


@pytest.fixture
def output_directory(phantom_study, tmp_path):
    """The output directory of a private copy of `phantom_study`."""
    study = shutil.copytree(phantom_study, tmp_path / "study")
    venule.run("measure", study / "list.csv", study / "out", workers=1)
    return study / "out"
