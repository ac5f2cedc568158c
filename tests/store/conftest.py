import hashlib
import json
from concurrent.futures import Future
from contextlib import nullcontext
from pathlib import Path

import pytest
from PIL import Image

from tests.store.study import Study
from venule.cohort import correction_pipeline, tasks
from venule.cohort.workers import executors, handlers
from venule.cohort.workers.messages import WorkerResponse


@pytest.fixture
def write_image(tmp_path, small_retina, monkeypatch):
    """Saves image N, which lacks the first N rows of pixels, so that a mask shows which image it belongs to."""
    monkeypatch.chdir(tmp_path)

    def write(path, index):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(small_retina[index:]).save(path, quality=92)

    return write


@pytest.fixture(scope="session")
def task_cache():
    return {}


@pytest.fixture
def cached_workers(monkeypatch, task_cache):
    """Runs the real handlers in this process, and computes each distinct image and pair once in a session."""

    def memoise(function, build_key):
        def call(*arguments):
            if (key := repr((function.__name__, build_key(*arguments)))) not in task_cache:
                task_cache[key] = function(*arguments)
            return task_cache[key]

        return call

    def build_image_key(image, entry, job):
        masks = {name: Path(path).is_file() and Path(path).read_bytes() for name, path in entry.masks.items()}
        pixels = hashlib.sha256(image.pixels.tobytes()).digest()
        return pixels, entry.stated_values, entry.faults, masks, job.models, job.optional_files

    def build_pair_key(before, after):
        files = [(row.output_directory / row.files["overlay"]).read_bytes() for row in (before, after)]
        return hashlib.sha256(b"".join(files)).digest(), before.values, after.values

    def submit(job, handler, arguments):
        response = handlers.HANDLERS[handler](job, *json.loads(json.dumps(arguments)))
        assert response.tracebacks == []
        (future := Future()).set_result(WorkerResponse.from_json(json.loads(json.dumps(response.to_json()))))
        return future

    for name, function in tasks.IMAGE_TASK_FUNCTIONS.items():
        monkeypatch.setitem(tasks.IMAGE_TASK_FUNCTIONS, name, memoise(function, build_image_key))
    monkeypatch.setattr(correction_pipeline, "compare_rows", memoise(correction_pipeline.compare_rows, build_pair_key))
    backend = executors.Backend(submit, lambda: 1)
    monkeypatch.setattr(executors, "_open_local_backend", lambda worker_count: nullcontext(backend))


@pytest.fixture
def study(write_image, cached_workers):
    return Study(write_image)
