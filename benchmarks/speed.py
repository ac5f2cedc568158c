"""Measure the commands' wall time and peak memory. Run it on an idle machine."""

import tempfile
import timeit
from pathlib import Path
from statistics import median

from PIL import Image
from skimage.data import retina
from skimage.filters import frangi

from benchmarks.docs_tables import publish_figures
from benchmarks.harness import get_dataset_path, run_cohort, time_command
from venule.evaluation.datasets import load_examples
from venule.imaging.resampling import resize_image
from venule.system import describe_processor


def generate_time_figures():
    green = resize_image(retina()[..., 1], (1024, 1024)) / 255
    baseline_seconds = median(timeit.repeat(lambda: frangi(green), number=1, repeat=3))
    yield "The yardstick: `skimage.filters.frangi` on 1024 x 1024", f"{baseline_seconds:.2f} s"
    paths_by_dataset = {
        "CHASE_DB1": sorted(get_dataset_path("CHASE_DB1").rglob("Image_???.jpg")),
        "HRF": sorted(get_dataset_path("HRF/images").iterdir()),
    }
    for command in ("segment", "segment --model fast", "measure", "enhance"):
        for dataset, all_paths in paths_by_dataset.items():
            paths = all_paths[:12] if command == "enhance" else all_paths
            seconds = run_cohort(*command.split(), *paths).seconds / len(paths)
            speedup = f"{baseline_seconds / seconds:.1f} times the yardstick's speed"
            yield f"`{command}`, each of {len(paths)} photographs of {dataset}", f"{seconds:.2f} s, {speedup}"
    hrf = get_dataset_path("HRF")
    seconds = time_command("evaluate", "--data", hrf, "--model", "venule")
    ratio = seconds / run_cohort("segment", *(example.path for example in load_examples(hrf, "test"))).seconds
    yield "`evaluate` on HRF's test split", f"{seconds:.1f} s, {ratio:.1f} times as long as `segment`"
    seconds = run_cohort("segment", paths_by_dataset["CHASE_DB1"][0]).seconds
    yield "`segment`, one photograph from a cold start", f"{seconds:.2f} s"
    yield "`venule --help`", f"{median(time_command('--help') for _ in range(5)):.2f} s"


def generate_memory_figures():
    with tempfile.TemporaryDirectory() as directory:
        for index in range(3):
            Image.fromarray(retina()).resize((3880, 3880 + index)).save(Path(directory, f"{index}.jpg"))
        for command in ("segment", "measure", "enhance"):
            megabytes = run_cohort(command, directory).worker_megabytes
            yield f"`{command}`, a worker's peak at 15 megapixels", f"{megabytes:.0f} MB"


if __name__ == "__main__":
    publish_figures("speed", [("Machine", describe_processor()), *generate_time_figures(), *generate_memory_figures()])
