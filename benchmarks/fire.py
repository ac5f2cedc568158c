"""Score registration on FIRE: `python -m benchmarks.fire DIRECTORY`, which holds `Images` and `Ground Truth`."""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.change import try_register
from venule.tables import format_markdown_table

ERROR_THRESHOLDS_PX = np.arange(1, 26)


def compute_landmark_errors(directory):
    """Return each pair's mean landmark error in pixels, by category. A failed registration has an infinite error."""
    errors_by_category = defaultdict(list)
    for path in sorted(directory.rglob("control_points_*_1_2.txt")):
        # Each line has x and y in the first image, then x and y in the second.
        name, points = path.name.split("_")[2], np.loadtxt(path)
        transform = try_register(*(next(directory.rglob(f"{name}_{number}.jpg")) for number in (1, 2)))
        error = np.hypot(*(transform.apply(points[:, 2:]) - points[:, :2]).T).mean() if transform else np.inf
        for category in (name[0], "All"):
            errors_by_category[category].append(error)
    return errors_by_category


def compute_score(errors):
    """Return the fraction of pairs below each error threshold, averaged over the thresholds."""
    return np.mean(np.array(errors)[:, None] < ERROR_THRESHOLDS_PX)


if __name__ == "__main__":
    if len(sys.argv) < 2 or not (errors_by_category := compute_landmark_errors(Path(sys.argv[1]))):
        sys.exit(__doc__)
    rows = (
        {"Category": category, "Pairs": len(errors), "Score": f"{compute_score(errors):.3f}"}
        for category, errors in errors_by_category.items()
    )
    print(format_markdown_table(rows))
