"""The script that `benchmarks.peers` runs in the peers' virtual environment, which does not have Venule.

Its arguments are a task name and a JSON file of argument lists, which it overwrites with [result, CPU seconds] pairs.
"""

import json
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image


def measure_biomarkers(directory, fovea):
    from vascx.fundus.retina import Retina

    paths = {f"{name}_path": str(Path(directory, f"{name}.png")) for name in ("av", "vessels", "disc", "fundus")}
    fov_mask = np.asarray(Image.open(Path(directory, "fov.png"))) > 0
    retina = Retina.from_file(**paths, roi_mask=fov_mask, fovea_location=tuple(fovea))
    values = retina.calc_features(build_feature_set())
    return {name: None if value is None else float(value) for name, value in values.items()}


@cache
def build_feature_set():
    """Select VascX's full-circle equivalents, and the first calibre and tortuosity of its macula-centred set."""
    from vascx.fundus.feature_sets.macula_centered import fs_macula_centered
    from vascx.fundus.features.cre import CRE, CREMode
    from vascx.shared.features import FeatureSet

    features = [
        next(feature for feature in fs_macula_centered if type(feature).__name__ == class_name)
        for class_name in ("Caliber", "Tortuosity")
    ]
    return FeatureSet("shared", [CRE(CREMode.Full), *features], description="What Venule also measures")


def register_points(before, after, points):
    from rtnls_registration import Registration

    transform = Registration()(*(np.asarray(Image.open(path).convert("RGB")) for path in (before, after)))
    return np.asarray(transform.apply(np.array(points))).tolist()


if __name__ == "__main__":
    task = {"measure": measure_biomarkers, "register": register_points}[sys.argv[1]]
    jobs_path, results = Path(sys.argv[2]), []
    for arguments in json.loads(jobs_path.read_text()):
        start_time = time.process_time()
        results.append([task(*arguments), time.process_time() - start_time])
    jobs_path.write_text(json.dumps(results))
