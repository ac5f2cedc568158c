"""The fit of a vessel's width to its intensity profile.

The model is a dark band blurred by a Gaussian, on a sloping background, with a bright central ridge for the light
reflex. Modelling the blur prevents overestimation of a narrow vessel's width.
"""

from typing import NamedTuple

import numpy as np

from venule.arrays import Array

ITERATION_COUNT = 6
MAX_REFLEX_RESIDUAL_RATIO = 0.6
"""The fit with a reflex is used only if it lowers the residual below this fraction of the other fit's."""
MIN_REFLEX_VESSEL_WIDTH_SIGMAS = 3.5
"""In sigmas of the blur, which fills in a narrower vessel's reflex."""
REFLEX_SIGMA_FRACTION = 0.25
"""The reflex's sigma before blurring, as a fraction of the half width."""
SUPPRESSED_REFLEX_PENALTY, FREE_REFLEX_PENALTY = 1e4, 0.02
MIN_BAND_DEPTH = 0.4
"""Of the profile's range. A shallower band is no vessel."""
CENTRE, HALF_WIDTH, BLUR, DEPTH, REFLEX, BACKGROUND, SLOPE = range(PARAMETER_COUNT := 7)
LOWER_BOUNDS = np.array([-0.5, 0.04, 0.015, 0.05, 0, -np.inf, -np.inf], np.float32)
UPPER_BOUNDS = np.array([0.5, 0.95, 0.5, 4, 2, np.inf, np.inf], np.float32)


class ProfileFit(NamedTuple):
    """One value for each profile. Lengths are in units of half the profile's length."""

    width: Array
    blur: Array
    residual: Array
    """The root mean square, as a fraction of the profile's range. It is infinite if the fit failed."""


def fit_profiles(profiles: Array, weights: Array, width: Array, blur: Array | None = None) -> ProfileFit:
    """Fit the model with and without a reflex, and select one for each profile.

    Args:
        profiles: Intensities, (profiles, samples).
        weights: Each sample's weight, (profiles, samples).
        width: The initial width of each profile, in half lengths.
        blur: The expected sigma for each profile, in half lengths, or None to fit it without a prior.
    """
    profiles, weights = profiles.astype(np.float32), weights.astype(np.float32)
    # Fitting an absent reflex models only noise, and biases the width.
    without_reflex = np.array(_fit_model(profiles, weights, width, blur, SUPPRESSED_REFLEX_PENALTY))
    with_reflex = without_reflex.copy()
    is_wide = np.full(len(width), True) if blur is None else width > MIN_REFLEX_VESSEL_WIDTH_SIGMAS * blur
    if is_wide.any():
        wide_blur = None if blur is None else blur[is_wide]
        with_reflex[:, is_wide] = _fit_model(
            profiles[is_wide], weights[is_wide], width[is_wide], wide_blur, FREE_REFLEX_PENALTY
        )
    has_reflex = with_reflex[2] < MAX_REFLEX_RESIDUAL_RATIO * without_reflex[2]
    return ProfileFit(*np.where(has_reflex, with_reflex, without_reflex))


def _fit_model(profiles: Array, weights: Array, width: Array, blur: Array | None, reflex_penalty: float) -> ProfileFit:
    """Run bounded Levenberg-Marquardt on all profiles at once."""
    offsets = np.linspace(-1, 1, profiles.shape[1], dtype=np.float32)
    minimum = np.where(weights > 0, profiles, np.inf).min(axis=1, keepdims=True)
    maximum = np.where(weights > 0, profiles, -np.inf).max(axis=1, keepdims=True)
    observed = (profiles - maximum) / np.maximum(maximum - minimum, 1e-6)

    parameters = np.zeros((len(profiles), PARAMETER_COUNT), np.float32)
    parameters[:, HALF_WIDTH], parameters[:, DEPTH] = width / 2, 1
    parameters[:, BLUR] = 0.1 if blur is None else blur
    # In a narrow vessel, width is confounded with blur and reflex, so those two have quadratic priors.
    priors, penalties = parameters.copy(), np.zeros_like(parameters)
    penalties[:, REFLEX] = reflex_penalty
    penalties[:, BLUR] = 0 if blur is None else 0.1 / blur**2

    def evaluate_cost(trial: Array) -> tuple[Array, Array, Array]:
        values, jacobian = _evaluate_model(trial, offsets)
        residuals = (observed - values) * weights
        cost = (residuals**2).sum(axis=1) + (penalties * (trial - priors) ** 2).sum(axis=1)
        return residuals, jacobian * weights[:, None], cost

    residuals, jacobian, cost = evaluate_cost(parameters)
    damping, identity = np.full((len(profiles), 1), 0.03, np.float32), np.eye(PARAMETER_COUNT, dtype=np.float32)
    for _ in range(ITERATION_COUNT):
        gradient = (jacobian @ residuals[..., None])[..., 0] - penalties * (parameters - priors)
        hessian = jacobian @ jacobian.transpose(0, 2, 1)
        is_pinned = ((parameters <= LOWER_BOUNDS) & (gradient < 0)) | ((parameters >= UPPER_BOUNDS) & (gradient > 0))
        diagonal = penalties + damping * (hessian.diagonal(axis1=1, axis2=2) + 1e-3) + np.float32(1e9) * is_pinned
        step = np.linalg.solve(hessian + diagonal[:, None] * identity, gradient[..., None])[..., 0]
        trial = (parameters + step).clip(LOWER_BOUNDS, UPPER_BOUNDS)
        trial_state = evaluate_cost(trial)
        is_improved = trial_state[2] < cost
        for current, updated in zip((parameters, residuals, jacobian, cost), (trial, *trial_state), strict=True):
            current[is_improved] = updated[is_improved]
        damping *= np.where(is_improved, 0.2, 5)[:, None]
    rms_residual = np.sqrt((residuals**2).sum(axis=1) / weights.sum(axis=1))
    is_at_bound = (parameters <= LOWER_BOUNDS) | (parameters >= UPPER_BOUNDS)
    rms_residual[is_at_bound[:, CENTRE] | is_at_bound[:, HALF_WIDTH] | (parameters[:, DEPTH] < MIN_BAND_DEPTH)] = np.inf
    return ProfileFit(2 * parameters[:, HALF_WIDTH], parameters[:, BLUR], rms_residual)


def _evaluate_model(parameters: Array, offsets: Array) -> tuple[Array, Array]:
    """Return the model profiles, and their Jacobian as (profiles, parameters, samples)."""
    centre, half_width, blur, depth, reflex, background, slope = parameters.T[..., None]
    shifted = offsets - centre
    left, right = (shifted + half_width) / blur, (shifted - half_width) / blur
    band = (_approximate_signed_cdf(left) - _approximate_signed_cdf(right)) / 2
    left_edge, right_edge = (depth * np.exp(-(edge**2) / 2) / ((2 * np.pi) ** 0.5 * blur) for edge in (left, right))
    variance = (REFLEX_SIGMA_FRACTION * half_width) ** 2 + blur**2
    ridge = np.exp(-(shifted**2) / (2 * variance))
    variance_term = reflex * ridge * shifted**2 / variance**2
    derivatives = (
        left_edge - right_edge + reflex * ridge * shifted / variance,
        -left_edge - right_edge + variance_term * REFLEX_SIGMA_FRACTION**2 * half_width,
        left_edge * left - right_edge * right + variance_term * blur,
        -band,
        ridge,
        np.ones_like(band),
        np.broadcast_to(offsets, band.shape),
    )
    return background + slope * offsets - depth * band + reflex * ridge, np.stack(derivatives, axis=1)


def _approximate_signed_cdf(z: Array) -> Array:
    """Return twice the standard normal CDF minus 1, to within 0.0004. It is many times as fast as SciPy's `erf`."""
    return np.tanh(z * (0.7978846 + 0.0356774 * z * z))
