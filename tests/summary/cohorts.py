"""A simulated cohort whose effects are known."""

import numpy as np

from tests.store.factories import create_output_directory
from venule.biomarkers.dictionary import CORE_COLUMNS
from venule.longitudinal.dictionary import CHANGE_MEASURES
from venule.store.directory import open_for_writing
from venule.store.records import StoredRow
from venule.store.run_writer import RunWriter

YEARLY_CHANGE_PCT = -1.5


def simulate_rows(participant_count, visit_count=1, columns=("avr", "vessel_density", "fractal_dimension")):
    """Yield both eyes of each visit.

    The camera, which goes with the diagnosis, explains half of the variance of `vessel_density`. Quality correlates at
    0.6 with `fractal_dimension`. `avr` falls by 0.002 for each year of age. Old participants are flagged more often.
    """
    generator = np.random.default_rng(0)
    for participant in range(participant_count):
        age, camera = generator.integers(40, 85), participant % 2
        diagnosis = "diabetes" if generator.random() < 0.2 + 0.6 * camera else "control"
        levels = generator.normal(size=len(columns))
        for visit, eye in ((visit, eye) for visit in range(visit_count) for eye in "LR"):
            scores = dict(zip(columns, 0.8 * levels + 0.6 * generator.normal(size=len(columns)), strict=True))
            quality_score = generator.normal()
            values = {column: 1 + 0.1 * score for column, score in scores.items()}
            values["avr"] = 0.8 - 0.002 * (age + visit) + 0.03 * scores["avr"]
            values["vessel_density"] = 0.1 + 0.01 * scores["vessel_density"] + 0.02 * camera
            values["fractal_dimension"] = 1.4 + 0.02 * (0.8 * scores["fractal_dimension"] + 0.6 * quality_score)
            is_flagged = generator.random() < (0.6 if age > 75 else 0.05)
            yield {column: round(float(value), 6) for column, value in values.items()} | {
                "path": f"{participant}-{eye}-{visit}.jpg",
                "id": f"{participant:05}",
                "visit": f"{2020 + visit}-03-{1 + participant % 28:02}",
                "age": age + visit,
                "diagnosis": diagnosis,
                "eye": eye,
                "camera": ("Topcon NW400", "Canon CR-2 $1$")[camera],
                "quality": min(1, 0.85 + 0.05 * quality_score),
                "reasons": "poor_quality" if is_flagged else "",
            }


def create_cohort(directory, participant_count, visit_count=1, columns=tuple(CORE_COLUMNS)):
    """Store `simulate_rows` and, with several visits, comparisons that follow `YEARLY_CHANGE_PCT` with errors of 1."""
    create_output_directory(directory, simulate_rows(participant_count, visit_count, columns))
    if visit_count == 1:
        return directory
    generator = np.random.default_rng(1)
    with open_for_writing(directory.resolve(), is_run=True) as database:
        writer = RunWriter(database)
        for pair in writer.register_planned_pairs():
            values = {f"{name}_se_pct": 1.0 for name in CHANGE_MEASURES}
            expected = YEARLY_CHANGE_PCT * pair.interval_days / 365.25
            values |= {f"{name}_pct": generator.normal(expected, 1) for name in CHANGE_MEASURES}
            writer.save_pair_result(pair, [StoredRow(values)], {})
        writer.finish()
    return directory
