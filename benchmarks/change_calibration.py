"""Fit the error models of `compare` to repeat images, and cross-validate their false alarms.

With `--update-docs`, the fit to all pairs replaces the shipped `calibration.json`. Run it whenever a model changes.
"""

import json
from itertools import chain, combinations, product

import numpy as np
from scipy import optimize, stats

import venule
from benchmarks.docs_tables import is_updating_docs, publish_table
from benchmarks.repeats import REPEAT_DATASETS, group_images_by_eye
from venule.longitudinal.uncertainty import CALIBRATION_PATH, SIGNIFICANCE_LEVEL, Calibration, ErrorModel

MAX_IMAGES_PER_EYE = 3
"""RIDB has five images of each of ten eyes, whose 100 pairs would outweigh the 57 eyes of TVHL."""
GROUPS = ("measures", "segments")
FOLD_COUNT = 4
DEGREES_OF_FREEDOM_BOUNDS = (4, 30)


def list_changes(metrics, group):
    return list(metrics.changes.values()) if group == "measures" else [segment.change for segment in metrics.segments]


def fit_error_model(changes):
    """Return the maximum-likelihood model of `changes`, whose true values are zero."""
    log_ratios, terms = np.array([change.log_ratio for change in changes]), np.array([c.error_terms for c in changes])
    units = log_ratios.std() / np.sqrt(np.mean(terms**2, axis=0))

    def compute_loss(parameters):
        scales = np.linalg.norm(terms * units * parameters[1:], axis=1)
        return -stats.t.logpdf(log_ratios, 1 / parameters[0], scale=scales).mean()

    bounds = [sorted(1 / bound for bound in DEGREES_OF_FREEDOM_BOUNDS), *[(1e-3, None)] * len(units)]
    parameters = optimize.minimize(compute_loss, [0.1, *[0.5] * len(units)], bounds=bounds).x
    return ErrorModel([float(f"{weight:.3g}") for weight in units * parameters[1:]], round(1 / float(parameters[0]), 1))


def fit_error_models(participants):
    """Return a calibration without levels, from each participant's list of `ChangeMetrics` of unchanged eyes."""
    changes = [c for pairs in participants for metrics in pairs for g in GROUPS for c in list_changes(metrics, g)]
    families = dict.fromkeys(change.family for change in changes)
    return Calibration({name: fit_error_model([c for c in changes if c.family == name]) for name in families}, {})


def fit_calibration(participants):
    """Return the error models, with each nominal level as a cross-conformal quantile.

    Each pair's smallest Bonferroni-adjusted p-value comes from models that were fitted without its participant. A
    further pair falls below the k-th smallest of n such values with a probability of about k / (n + 1).
    """
    p_values = {group: [] for group in GROUPS}
    for fold in range(FOLD_COUNT):
        training = [pairs for index, pairs in enumerate(participants) if index % FOLD_COUNT != fold]
        calibration = fit_error_models(training)
        for metrics, group in product(chain.from_iterable(participants[fold::FOLD_COUNT]), GROUPS):
            if changes := list_changes(metrics, group):
                p_values[group].append(len(changes) * min(calibration.apply(change).p_value for change in changes))
    nominal_levels = {}
    for group, values in p_values.items():
        rank = max(1, int(SIGNIFICANCE_LEVEL * (len(values) + 1)))
        nominal_levels[group] = float(f"{sorted(values)[rank - 1]:.3g}")
    return Calibration(fit_error_models(participants).models, nominal_levels)


def cross_validate(pairs_by_participant, split_count=5):
    """Yield the error rates of each half of the participants under the other half's fit, over seeded random splits."""
    generator, rates = np.random.default_rng(0), {}
    for _ in range(split_count):
        order = generator.permutation(list(pairs_by_participant))
        halves = [[pairs_by_participant[key] for key in keys] for keys in np.array_split(order, 2)]
        for training, validation in (halves, halves[::-1]):
            calibration = fit_calibration(training)
            for metrics in chain.from_iterable(validation):
                cells = metrics.to_cells(calibration)
                rates.setdefault("Pairs with a measure in `changed`", []).append("changed" in cells)
                if metrics.segments:
                    rates.setdefault("Pairs with a coloured segment", []).append(cells["changed_segment_count"] > 0)
                for group in GROUPS:
                    rates.setdefault(f"95% intervals of {group} that exclude zero", []).extend(
                        calibration.apply(change).p_value < SIGNIFICANCE_LEVEL
                        for change in list_changes(metrics, group)
                    )
    pair_count = sum(map(len, pairs_by_participant.values()))
    for description, is_error in rates.items():
        yield {f"On {pair_count} unchanged pairs, held out": description, "Rate": f"{np.mean(is_error):.1%}"}


def compare_repeats():
    """Return the `ChangeMetrics` of every comparable pair of repeats, by participant."""
    pairs_by_participant = {}
    for dataset in REPEAT_DATASETS:
        for paths in group_images_by_eye(dataset):
            measurements = [venule.measure(path) for path in paths[:MAX_IMAGES_PER_EYE]]
            for pair in combinations(measurements, 2):
                if metrics := venule.compare(*pair).metrics:
                    pairs_by_participant.setdefault(paths[0].stem.partition("_")[0], []).append(metrics)
    return pairs_by_participant


def publish_calibration(pairs_by_participant):
    calibration = fit_calibration(list(pairs_by_participant.values()))
    models = {family: model._asdict() for family, model in calibration.models.items()}
    text = json.dumps({"models": models, "nominal_levels": calibration.nominal_levels}, indent=2)
    print(text)
    if is_updating_docs():
        CALIBRATION_PATH.write_text(text + "\n")
    publish_table("false alarms", cross_validate(pairs_by_participant))


if __name__ == "__main__":
    publish_calibration(compare_repeats())
