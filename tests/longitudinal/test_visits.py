import random
from datetime import date, timedelta

import pytest

from venule.visits import VisitOrderError, VisitOrdering


def split_visits(labels, other_labels=()):
    return VisitOrdering([*labels, *other_labels]).split_visits(labels)


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "2", "10"],
        ["-1", "0,5", "1.5"],
        ["0.75", "9.25", "10.25", "11.10", "12.5"],
        ["10.25", "11.10", "12.5"],
        ["Baseline", "V2", "v10"],
        ["Day -7", "baseline", "Day 7"],
        ["6 months", "12 months"],
        ["visit-1", "visit-2", "visit-10"],
        ["1st visit", "2nd visit"],
        ["ses-01", "ses-02"],
        ["ses-baseline", "ses-M06", "ses-M12"],
        ["Month-0", "Month-6", "Month-12"],
        ["baseline_arm_1", "week_2_arm_1", "6_month_follow_up_arm_1", "month_12_arm_1", "year_2_arm_1"],
        ["Baseline (Arm 1: Drug A)", "Month 12 (Arm 1: Drug A)"],
        ["2019-12-31", "2020-02-01", "2020-10-01 09:30"],
        ["2020-03-04 09:30", "2020-03-04T14:00:00"],
        ["13/01/2020", "02/03/2020", "01/04/2020"],
        ["01/13/2020", "02/03/2020", "04/01/2020"],
        ["11/5/20", "3/15/21"],
        ["5 March 2020", "1-Apr-20", "Jan 2, 2021"],
        ["15nov2020", "02mar2021"],
        ["Nov 2020", "Feb 2021"],
        ["11.2020", "02.2021"],
        ["11/2020", "2/2021"],
        ["2020-11", "2021-02"],
        ["20191231", "20200101"],
        ["365", "1095", "1460"],
        ["21978", "22343"],
        ["13509676800", "13638758400"],
    ],
    ids=" ".join,
)
def test_visits_are_ordered(labels):
    assert split_visits(labels[::-1]) == (labels[:1], labels[1:])


@pytest.mark.parametrize(
    ("labels", "code", "cause"),
    [
        (["03/04/2020", "04/03/2020"], "date_ambiguous", "day-month-year or month-day-year"),
        (["21-03-15", "22-01-10"], "date_ambiguous", "day-month-year or year-month-day"),
        (["20-11-15", "21-03-02"], "date_ambiguous", "day-month-year or year-month-day"),
        (["151120", "020321"], "date_ambiguous", "day-month-year"),
        (["151120", "20321"], "date_ambiguous", "day-month-year"),
        (["1120", "0221"], "date_ambiguous", "month-year or a number"),
        (["11.2020", "2.2021"], "date_ambiguous", "month-year or a number"),
        (["Month-6", "Month-12"], "visit_unordered", "a negative number"),
        (["V-1", "V0"], "visit_unordered", "a negative number"),
        (["365", "1,095"], "visit_unordered", "a number or thousands"),
        (["week 4", "month 1"], "visit_unordered", "may be the same visit"),
        (["2020-03-04", "2020-03-04 09:30"], "visit_unordered", "may be the same visit"),
        (["2020-03", "2020-03-04"], "visit_unordered", "may be the same visit"),
        (["V1", "2020-03-04"], "visit_unordered", "different kinds"),
        (["baseline_arm_2", "month_12_arm_1"], "visit_unordered", "different kinds"),
    ],
)
def test_ambiguous_order_is_refused_with_its_cause(labels, code, cause):
    with pytest.raises(VisitOrderError, match=cause) as raised:
        split_visits(labels)
    assert raised.value.reason.code == code
    assert all(f"'{label}'" in str(raised.value) for label in labels)


@pytest.mark.parametrize("label", ["", "soon", "March", "3 March", "31/31/2020", "3 months before", "1-2"])
def test_unparseable_label_is_named(label):
    assert f"'{label}'" in VisitOrdering([label]).find_parse_error(label).sentence


def test_equivalent_labels_are_one_visit():
    assert split_visits(["V1", "v01", "V2"]) == (["V1", "v01"], ["V2"])


def test_other_participants_show_the_date_format():
    labels = ["03/04/2020", "04/03/2020"]
    assert split_visits(labels, ["31.01.2020"])[0] == ["04/03/2020"]
    assert split_visits(labels, ["01/31/2020"])[0] == ["03/04/2020"]
    with pytest.raises(VisitOrderError):
        split_visits(labels, ["31/01/2020", "01/31/2020"])


def test_mistyped_date_does_not_turn_dates_into_numbers():
    with pytest.raises(VisitOrderError):
        split_visits(["151120", "020321"], ["999999"])


@pytest.mark.parametrize(
    "date_format",
    ["%d/%m/%Y", "%m/%d/%Y", "%y-%m-%d", "%d.%m.%y", "%m/%d/%y", "%d%m%y", "%m%d%Y", "%m.%Y", "%m.%y", "%m%Y", "%y.%m"],
)
def test_time_is_never_reversed(date_format):
    generator, ordered_count = random.Random(0), 0
    for _ in range(40):
        first = date(1995, 1, 1) + timedelta(generator.randrange(11000))
        labels = [day.strftime(date_format) for day in (first, first + timedelta(generator.randrange(31, 900)))]
        try:
            assert split_visits(labels[::-1]) == (labels[:1], labels[1:])
            ordered_count += 1
        except VisitOrderError:
            pass
    assert ordered_count >= 10
