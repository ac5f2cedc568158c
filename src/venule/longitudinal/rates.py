"""Yearly rates of change. A run's main process imports this module, so it does not use NumPy."""

from collections.abc import Mapping
from typing import Any

from venule import reasons
from venule.longitudinal.dictionary import CHANGE_MEASURES

MIN_INTERVAL_DAYS = 28
"""Over a shorter interval, a yearly rate is mostly magnified measurement error."""
DAYS_PER_YEAR = 365.25


def compute_yearly_rates(
    values: Mapping[str, Any], interval_days: float | None
) -> tuple[dict[str, float], tuple[reasons.Reason, ...]]:
    """Return a pair's `interval_years` and `_pct_per_year` cells, and the note that explains missing ones.

    A rate compounds to the change over the interval, as a slope of `slopes.csv` does.

    Args:
        values: The pair's cells of `changes.csv`, by column.
        interval_days: The time between its visits, or None if their labels do not state it.
    """
    changes = {name: value for name in CHANGE_MEASURES if (value := values.get(f"{name}_pct")) is not None}
    if interval_days is None:
        return {}, (reasons.NO_YEARLY_RATE,) if changes else ()
    cells = {"interval_years": (years := interval_days / DAYS_PER_YEAR)}
    if interval_days < MIN_INTERVAL_DAYS:
        message = f"yearly rates are missing: the visits are less than {MIN_INTERVAL_DAYS} days apart"
        return cells, (reasons.NO_YEARLY_RATE.with_message(message),) if changes else ()
    for name, change_pct in changes.items():
        cells[f"{name}_pct_per_year"] = 100 * ((1 + change_pct / 100) ** (1 / years) - 1)
    return cells, ()
