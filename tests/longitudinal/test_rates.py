import pytest

from venule.longitudinal.rates import compute_yearly_rates
from venule.visits import VisitOrdering


@pytest.mark.parametrize(
    ("labels", "expected_days"),
    [
        (["2020-01-01", "2021-01-01"], 366),
        (["13/01/2020", "02/03/2020"], 49),
        (["baseline", "6 months"], 365.25 / 2),
        (["week 2", "year 1"], 351.25),
        (["Day -7", "baseline"], 7),
        (["01/02/2020", "01/05/2021"], None),
        (["baseline", "2021-01-01"], None),
        (["W1", "W2"], None),
        (["1", "2"], None),
    ],
)
def test_interval_is_given_only_if_the_labels_state_it(labels, expected_days):
    assert VisitOrdering(labels).compute_interval_days(*labels) == expected_days


def test_rate_compounds_to_the_change_over_the_interval():
    cells, notes = compute_yearly_rates({"calibre_change_vein_pct": -27.1}, 3 * 365.25)
    assert (cells, notes) == (pytest.approx({"interval_years": 3, "calibre_change_vein_pct_per_year": -10}), ())


@pytest.mark.parametrize(("interval_days", "cause"), [(None, "write the visits as dates"), (7, "less than 28 days")])
def test_missing_rate_has_a_reason(interval_days, cause):
    cells, (note,) = compute_yearly_rates({"calibre_change_vein_pct": -6.0}, interval_days)
    assert "calibre_change_vein_pct_per_year" not in cells
    assert cause in note.sentence
