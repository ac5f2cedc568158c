"""Measure how well `compare` distinguishes change from noise, and `register` one eye from another."""

import time
from functools import cache
from itertools import combinations, product

import numpy as np
from scipy.spatial import KDTree

import venule
from benchmarks.change_calibration import MAX_IMAGES_PER_EYE
from benchmarks.docs_tables import publish_figures, publish_table
from benchmarks.harness import get_dataset_path
from benchmarks.repeats import REPEAT_DATASETS, group_images_by_eye
from benchmarks.synthetic_changes import apply_smooth_warp, extract_centrelines, narrow_vessels, select_trunk_segment
from venule.biomarkers.regions import contains_points
from venule.longitudinal.dictionary import CHANGE_MEASURES

MAX_IMPOSTOR_PAIR_COUNT = 1000

measure_image = cache(venule.measure)


def measure_repeat_pairs(dataset):
    eyes = group_images_by_eye(dataset)
    return [tuple(map(measure_image, pair)) for paths in eyes for pair in combinations(paths[:MAX_IMAGES_PER_EYE], 2)]


def parse_centreline(segment_row):
    return np.array(segment_row["centreline"].split(), float).reshape(-1, 2)


def compute_class_agreement(change):
    """Return the fraction of earlier vessel pixels whose class is the same later, where both show just one class."""
    before, after = change.anatomies
    points = np.argwhere(before.vessels)[::10, ::-1].astype(float)
    (artery, vein), (later_artery, later_vein) = (
        (contains_points(anatomy.artery, coordinates), contains_points(anatomy.vein, coordinates))
        for anatomy, coordinates in ((before, points), (after, change.transform.apply_inverse(points)))
    )
    return np.mean((artery == later_artery)[(artery ^ vein) & (later_artery ^ later_vein)])


def generate_noise_figures(changes):
    compared = [change for change in changes if change["calibre_change_ratio_pct"] is not None]
    yield "Pairs compared", f"{len(compared)} of {len(changes)} ({len(compared) / len(changes):.0%})"
    for name in CHANGE_MEASURES:
        cells = [(change[f"{name}_pct"], change[f"{name}_detectable_pct"]) for change in compared]
        values, limits = np.array(cells, float).T
        figure = f"{np.sqrt(np.nanmean(values**2)):.1f} ({np.nanmedian(limits):.1f})"
        yield f"`{name}_pct`: root mean square (and median detectable)", figure
    yield "Pairs with a measure in `changed`", f"{np.mean([bool(change['changed']) for change in compared]):.0%}"
    has_segment = [bool(change["changed_segment_count"]) for change in compared]
    yield "Pairs with a coloured segment", f"{np.mean(has_segment):.0%}"
    for name in ("length_gained_pct", "length_lost_pct", "registration_error_px"):
        yield f"`{name}`, median", f"{np.median([change[name] for change in compared]):.2f}"
    yield "Vessel pixels with the same class in both", f"{np.mean(list(map(compute_class_agreement, compared))):.1%}"


def evaluate_drawn_changes(before, after):
    """Draw a general and a focal narrowing into `after`, and return what each comparison finds, or None."""
    baseline = venule.compare(before, after)
    if baseline["calibre_change_ratio_pct"] is None or not after.disc:
        return None
    pixels = after.photograph.pixels
    general = venule.compare(before, narrow_vessels(pixels, extract_centrelines(after, "artery"), 0.95))
    trunk = select_trunk_segment(after)
    rows = venule.compare(before, narrow_vessels(pixels, [trunk], 0.8)).segments()
    trunk_points = KDTree(baseline.transform.apply(trunk[:, :2]))
    fractions = [np.mean(trunk_points.query(parse_centreline(row))[0] < trunk[:, 2].mean()) for row in rows]
    hits = [row for row, fraction in zip(rows, fractions, strict=True) if fraction > 1 / 3]
    columns = ("calibre_change_artery_pct", "calibre_change_vein_pct")
    readings, baselines = (np.array([change[column] for column in columns], float) for change in (general, baseline))
    return {
        "artery": readings[0],
        "vein": readings[1],
        "artery_net": 100 * ((100 + readings[0]) / (100 + baselines[0]) - 1),
        "is_narrowed": general["calibre_verdict_artery"] == "narrowed",
        "focal": hits[0]["calibre_change_pct"] if hits else np.nan,
        "is_first": bool(hits) and hits[0] is rows[0],
        "is_coloured": any(row["significant"] for row in hits),
    }


def generate_drawn_change_figures(outcomes):
    outcomes = [outcome for outcome in outcomes if outcome]
    columns = {key: np.array([outcome[key] for outcome in outcomes], float) for key in outcomes[0]}
    yield "Pairs with drawn changes", str(len(outcomes))
    for key, description in {
        "artery": "Arteries drawn 5% narrower: arteries, mean (and SD)",
        "artery_net": "The same, net of the pair's reading without the drawing",
        "vein": "The same: veins",
        "is_narrowed": "The same: the verdict is `narrowed`",
        "focal": "One disc diameter of a main artery drawn 20% narrower: its segment, mean (and SD)",
        "is_first": "The same: it is first in the list",
        "is_coloured": "The same: it is coloured",
    }.items():
        mean, deviation = np.nanmean(columns[key]), np.nanstd(columns[key])
        yield description, f"{mean:.0%}" if key.startswith("is_") else f"{mean:+.1f} ({deviation:.1f})"


def try_register(before, after):
    try:
        return venule.register(before, after)
    except venule.PhotographError:
        return None


def list_two_field_pairs():
    first_paths = sorted(get_dataset_path("DeepDRiD/images").glob("*1.webp"))
    return [(path, second) for path in first_paths if (second := path.with_stem(path.stem[:-1] + "2")).exists()]


def generate_registration_figures():
    pairs = ([*map(venule.segment, paths)] for paths in list_two_field_pairs())
    is_registered, is_ok = np.transpose(
        [(bool(try_register(*pair)), all(image.status == "ok" for image in pair)) for pair in pairs]
    )
    subsets = {"DeepDRiD's two fields registered": is_registered, "The same, where both are `ok`": is_registered[is_ok]}
    for description, subset in subsets.items():
        yield description, f"{subset.sum()} of {len(subset)} eyes ({subset.mean():.1%})"

    repeats = measure_repeat_pairs(REPEAT_DATASETS[0])
    # Eyes of one side are the more alike.
    impostors = [(a[0], b[1]) for a, b in product(repeats, repeats) if a is not b and a[0].eye == b[1].eye]
    indices = np.random.default_rng(0).permutation(len(impostors))[:MAX_IMPOSTOR_PAIR_COUNT]
    accepted_count = sum(bool(try_register(*impostors[index])) for index in indices)
    yield "Different eyes of one side that are accepted as one", f"{accepted_count} of {len(indices):,} pairs"

    errors = []
    for seed, before in enumerate(before for before, _ in repeats[::3] if before.status == "ok"):
        pixels, map_to_source = apply_smooth_warp(before.photograph.pixels, seed)
        after = venule.segment(pixels)
        points = np.argwhere(after.mask)[::100, ::-1].astype(float)
        distances = np.hypot(*(venule.register(before, after).apply(points) - map_to_source(points)).T)
        errors.append(distances.mean() / before.anatomy.field.diameter)
    yield (
        f"Mean landmark error under a known warp, {len(errors)} eyes",
        f"{1000 * np.mean(errors):.2f} px in 1,000; at worst {1000 * max(errors):.2f}",
    )

    start_time = time.process_time()
    for pair in repeats:
        venule.compare(*pair).to_row()
    seconds = (time.process_time() - start_time) / len(repeats)
    yield "Processor time for a pair that has been measured", f"{seconds:.2f} s"


def generate_change_rows():
    figures = {}
    for dataset in REPEAT_DATASETS:
        pairs = measure_repeat_pairs(dataset)
        changes = [venule.compare(*pair) for pair in pairs]
        figures[dataset] = dict(generate_noise_figures(changes))
        pairs = [pair for pair, change in zip(pairs, changes, strict=True) if change.metrics]
        figures[dataset] |= generate_drawn_change_figures(evaluate_drawn_changes(*pair) for pair in pairs[::3])
    for description in figures[REPEAT_DATASETS[0]]:
        yield {"": description} | {dataset: figures[dataset][description] for dataset in REPEAT_DATASETS}


if __name__ == "__main__":
    publish_table("change", generate_change_rows())
    publish_figures("registration", generate_registration_figures())
