"""Fit the biomarkers' standard errors, hidden-zone biases and density profile to pairs of images of one eye.

The pairs are the two fields of every `EYE_STRIDE`th eye in DeepDRiD's training split, and TVHL's and RIDB's repeats.
The result replaces the shipped `calibration.json`. Run it whenever a model changes.
"""

import json
from dataclasses import asdict, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import optimize, stats

import venule
from benchmarks.deepdrid import group_by_eye, load_graded_images
from benchmarks.repeats import REPEAT_DATASETS, group_images_by_eye
from venule.biomarkers import density, zones
from venule.biomarkers.calibration import CALIBRATION_PATH, Calibration, load_calibration
from venule.biomarkers.dictionary import BIOMARKERS
from venule.biomarkers.regions import Zone
from venule.biomarkers.uncertainty import RawEstimate
from venule.system import map_in_threads

EYE_STRIDE = 3
MAX_IMAGES_PER_EYE = 3
DEGREES_OF_FREEDOM = 5
"""Of the t distribution that is fitted, so that a few gross errors do not determine every weight."""
COVERAGE = 0.95
"""The fraction of differences within 1.96 of their standard errors, to which each biomarker's weights are scaled."""
PRIOR_DEVIATION = 1.5
"""Of the log of a term's share of the variance. This prior stops a term from getting no weight by chance."""
BIAS_GROUPS = (("crae", "crve"), ("crae_zone_c", "crve_zone_c"), ("trunk_calibre_artery", "trunk_calibre_vein"))
"""Each group shares one bias, so that its ratio has none."""
MIN_PROFILE_QUALITY = 0.85
"""Of an image that contributes to the density profile."""
CELL_COUNT = density.PROFILE_RING_COUNT * density.PROFILE_SECTOR_COUNT


class Observation(NamedTuple):
    """An image's raw estimates, with lengths in source pixels, and its visible and vessel areas in each cell."""

    estimates: dict[str, RawEstimate]
    visible_areas: np.ndarray
    vessel_areas: np.ndarray
    has_profile: bool
    reference_lengths: dict[str, float | None]


def summarise_measurement(measurement, quality):
    """Return the `Observation` of a measurement, or None if its region was not measured."""
    biomarkers = measurement.raw_biomarkers
    if not (biomarkers and (axes := biomarkers.axes)):
        return None
    vasculature = biomarkers.vasculature
    region = Zone.from_ring(zones.MEASUREMENT_REGION, axes.disc, axes.disc_radius).to_mask(vasculature.visibility.shape)
    region &= vasculature.visible_mask
    rows, columns = 2 * np.argwhere(region[::2, ::2]).T
    direction = density.find_temporal_direction(
        vasculature.coverage_maps[None], region, axes, load_calibration().density_profile
    )
    cells = density.compute_cell_indices(np.column_stack([columns, rows]), axes, direction)
    scale_factor = vasculature.grid.scale_factor
    estimates = {
        name: replace(estimate, value=estimate.value / scale_factor ** get_length_power(name))
        for name, estimate in biomarkers.raw_estimates.items()
        if estimate.value > 0 and np.isfinite(estimate.terms).all()
    }
    return Observation(
        estimates,
        np.bincount(cells, minlength=CELL_COUNT),
        np.bincount(cells, vasculature.coverage_maps[None][rows, columns] / 255, CELL_COUNT),
        bool(axes.fovea) and quality >= MIN_PROFILE_QUALITY,
        {"dd": measurement.anatomy.disc_diameter, "df": measurement.anatomy.disc_to_fovea},
    )


def get_length_power(name):
    return next(biomarker.power for biomarker in BIOMARKERS if biomarker.name == name)


def observe_image(path):
    measurement = venule.measure(path, threads=1)
    return summarise_measurement(measurement, measurement.quality)


def list_eyes():
    eyes = [[image.path for image in images] for images in group_by_eye(load_graded_images("training"))]
    repeats = [paths[:MAX_IMAGES_PER_EYE] for dataset in REPEAT_DATASETS for paths in group_images_by_eye(dataset)]
    return [paths for paths in eyes if len(paths) == 2][::EYE_STRIDE] + repeats


def fit_density_profile(observations):
    selected = [observation for observation in observations if observation.has_profile]
    vessel_areas = sum(observation.vessel_areas for observation in selected)
    return (vessel_areas / sum(observation.visible_areas for observation in selected)).round(4).tolist()


def apply_density_profile(observation, profile):
    """Return the estimates of `observation`, with the gaze factor of `profile` in place of the shipped one's."""
    if not (estimate := observation.estimates.get("vessel_density")):
        return observation.estimates
    old, new = (
        np.average(cells, weights=observation.visible_areas) for cells in (load_calibration().density_profile, profile)
    )
    return observation.estimates | {"vessel_density": replace(estimate, value=estimate.value * old / new)}


def select_pairs(eyes, name):
    """Return each pair of estimates of `name` in one eye."""
    return [pair for eye in eyes for pair in combinations([values[name] for values in eye if name in values], 2)]


def fit_hidden_zone_bias(pairs):
    """Regress the differences on the hidden fraction, with blur and obscurity as covariates."""
    differences = np.log([first.value / second.value for first, second in pairs])
    covariates = np.array(
        [[(e.hidden_fraction, np.log(e.terms.blur), e.terms.obscurity) for e in pair] for pair in pairs]
    )
    design = covariates[:, 0] - covariates[:, 1]
    fit = optimize.least_squares(
        lambda slopes: design @ slopes - differences, np.zeros(3), loss="soft_l1", f_scale=0.03
    )
    return round(-float(fit.x[0]), 3)


def fit_error_weights(pairs, bias):
    """Return the most probable weights of the error terms, scaled to `COVERAGE`."""
    logs = np.array([[np.log(estimate.value) + bias * estimate.hidden_fraction for estimate in pair] for pair in pairs])
    differences = logs[:, 0] - logs[:, 1]
    terms = np.array([np.hypot(first.terms, second.terms) for first, second in pairs])
    units = differences.std() / np.maximum(np.sqrt(np.mean(terms**2, axis=0)), 1e-9) * terms.any(axis=0)

    def compute_scales(parameters):
        return np.sqrt((terms * units) ** 2 @ parameters) + 1e-9

    def compute_loss(logs):
        likelihood = stats.t.logpdf(differences, DEGREES_OF_FREEDOM, scale=compute_scales(np.exp(logs))).sum()
        return np.sum((logs - logs.mean()) ** 2) / (2 * PRIOR_DEVIATION**2) - likelihood

    parameters = np.exp(optimize.minimize(compute_loss, np.full(len(units), -3.0)).x)
    factor = np.quantile(np.abs(differences) / compute_scales(parameters), COVERAGE) / 1.96
    return [float(f"{weight:.3g}") for weight in factor * units * np.sqrt(parameters)]


def fit_reference_length_error(observed_eyes, unit):
    eyes = [list(filter(None, (observation.reference_lengths[unit] for observation in eye))) for eye in observed_eyes]
    differences = np.abs([np.log(first / second) for lengths in eyes for first, second in combinations(lengths, 2)])
    return round(float(np.quantile(differences, COVERAGE)) / 1.96 / 2**0.5, 3)


def fit_calibration(observed_eyes):
    """Return the calibration for each eye's list of observations."""
    profile = fit_density_profile([observation for eye in observed_eyes for observation in eye])
    eyes = [[apply_density_profile(observation, profile) for observation in eye] for eye in observed_eyes]
    biases = {}
    for names in BIAS_GROUPS:
        biases |= dict.fromkeys(names, fit_hidden_zone_bias([p for name in names for p in select_pairs(eyes, name)]))
    names = load_calibration().error_weights
    weights = {name: fit_error_weights(select_pairs(eyes, name), biases.get(name, 0)) for name in names}
    reference_errors = {unit: fit_reference_length_error(observed_eyes, unit) for unit in ("dd", "df")}
    return Calibration(weights, biases, reference_errors, profile)


def write_calibration(calibration):
    CALIBRATION_PATH.write_text(json.dumps(asdict(calibration)).replace('], "', '],\n"').replace("}, ", "},\n") + "\n")


if __name__ == "__main__":
    observed = map_in_threads(lambda paths: list(filter(None, map(observe_image, paths))), list_eyes())
    write_calibration(fit_calibration(observed))
