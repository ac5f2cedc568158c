"""Time `measure` by worker and image count, on an idle machine: `python -m benchmarks.scaling [COUNT ...]`."""

import sys
import tempfile
from pathlib import Path

from PIL import Image
from skimage.data import retina

from benchmarks.docs_tables import publish_figures
from benchmarks.harness import run_cohort
from venule.system import describe_processor

DEFAULT_IMAGE_COUNTS = (300, 3000)


def write_cohort(root, image_count):
    """Write copies of one image to a new directory, each with other trailing bytes so that none is a duplicate."""
    (directory := root / str(image_count)).mkdir()
    Image.fromarray(retina()).resize((600, 600)).save(original := root / "original.jpg")
    for index in range(image_count):
        (directory / f"{index}.jpg").write_bytes(original.read_bytes() + str(index).encode())
    return directory


def generate_figures(root, image_counts):
    yield "Machine", describe_processor()
    inputs = write_cohort(root, 60)
    serial, parallel = (run_cohort("measure", inputs, "--workers", worker_count) for worker_count in (1, 2))
    yield "Two workers against one, on 60 photographs", f"{serial.seconds / parallel.seconds:.2f} times as fast"
    for image_count in image_counts:
        inputs, output_directory = write_cohort(root, image_count), root / f"out-{image_count}"
        run, rerun = (run_cohort("measure", inputs, output_directory=output_directory) for _ in range(2))
        memory = f"{run.main_megabytes:.0f} MB and {run.worker_megabytes:.0f} MB"
        description = f"{image_count:,} photographs: time for each; peak of the run and of a worker"
        yield description, f"{1000 * run.seconds / image_count:.0f} ms; {memory}"
        yield "The same again, with nothing left to do", f"{rerun.seconds:.1f} s"


if __name__ == "__main__":
    image_counts = [int(argument) for argument in sys.argv[1:] if argument.isdigit()] or DEFAULT_IMAGE_COUNTS
    with tempfile.TemporaryDirectory() as temporary_directory:
        publish_figures("scaling", generate_figures(Path(temporary_directory), image_counts))
