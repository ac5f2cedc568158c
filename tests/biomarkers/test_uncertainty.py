"""Standard errors, the limits on them, and their fit."""

import cv2
import numpy as np
import pytest

import venule
from benchmarks.fit_errors import fit_error_weights, fit_hidden_zone_bias
from tests.biomarkers.test_phantom_eye import DISC, DISC_RADIUS, build_phantom, build_radial_vessel
from venule.biomarkers import density
from venule.biomarkers.regions import RetinalAxes, Zone
from venule.biomarkers.uncertainty import ErrorTerms, RawEstimate


def test_fit_recovers_a_known_bias_and_error():
    random = np.random.default_rng(0)

    def sample_estimate():
        hidden, obscurity = random.uniform(0, 0.5, 2)
        value = np.exp(random.normal(-0.3 * hidden, np.hypot(0.01, 0.1 * obscurity)))
        return RawEstimate(value, ErrorTerms(hidden=hidden**2, obscurity=obscurity, blur=1e-4))

    pairs = [(sample_estimate(), sample_estimate()) for _ in range(1000)]
    assert fit_hidden_zone_bias(pairs) == pytest.approx(0.3, abs=0.02)
    assert ErrorTerms(*fit_error_weights(pairs, 0.3)).obscurity == pytest.approx(0.1, rel=0.15)


def test_standardised_density_is_independent_of_gaze():
    axes, shape = RetinalAxes(DISC, DISC_RADIUS, None, None), (1024, 1024)
    profile = np.outer([1.3, 1.1, 1, 0.9, 0.8], [0.14, 0.16, 0.1, 0.08, 0.06, 0.05]).ravel()
    region = Zone(DISC, 2 * DISC_RADIUS, 6.6 * DISC_RADIUS).to_mask(shape)
    densities = np.zeros(shape)
    densities[region] = profile[density.compute_cell_indices(np.argwhere(region)[:, ::-1], axes, 1)]
    columns = np.indices(shape)[1]
    temporal, nasal = (region & is_visible for is_visible in (columns > 350, columns < 550))
    assert densities[temporal].mean() > 1.3 * densities[nasal].mean()
    standardised = [
        densities[part].mean() * density.compute_gaze_factor(part, axes, 1, profile) for part in (temporal, nasal)
    ]
    assert standardised[0] == pytest.approx(standardised[1], rel=0.01)
    coverage = np.rint(255 * densities).astype(np.uint8)
    assert density.find_temporal_direction(coverage, temporal, axes, profile) == pytest.approx(1)


def test_arteries_that_are_darker_than_the_veins_withhold_their_ratio():
    vessels = [build_radial_vessel(bearing, 10) for bearing in range(0, 360, 20)]
    image, anatomy = build_phantom(vessels[1::2], vessels[::2])
    assert venule.measure(image, anatomy=anatomy).biomarkers["trunk_calibre_ratio"] == pytest.approx(1, abs=0.03)

    near_vein = cv2.dilate(anatomy.vein.view(np.uint8), np.ones((9, 9), np.uint8)).view(bool)
    green = image[..., 1]
    green[near_vein] = 118 - (118 - green[near_vein].astype(float)) * 0.45
    result = venule.measure(image, anatomy=anatomy)
    assert result.biomarkers["trunk_calibre_ratio"] is None
    assert "trunk_calibre_ratio is missing: its standard error is" in " ".join(result.notes)
    assert result.biomarkers["tortuosity_artery"] == pytest.approx(1, abs=0.002)
