"""After any sequence of commands, each table equals that of a fresh run with the same inputs and edits, or says that
it is outdated. VENULE_SEQUENCES sets the number of seeds."""

import os
import random
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

import venule
from tests.store.study import CORRECTED_FOVEA, Study
from venule.cohort.sync import sync_tables
from venule.store import edits
from venule.store.corrections import Verdict
from venule.store.schema import FILE_COLUMNS

STEP_COUNT = 14


class RandomStudy(Study):
    """`reviews` is an independent record of the edits, by image index, from which the fresh run is built."""

    def __init__(self, write_image, seed):
        super().__init__(write_image)
        self.write_image, self.random, self.directory_numbers = write_image, random.Random(seed), count()
        self.image_indices, self.removed, self.reviews = {name: index for index, name in enumerate("abcd")}, {}, {}

    def choose_name(self):
        return self.random.choice(sorted(self.manifest))

    def get_review(self, name):
        return self.reviews.setdefault(self.image_indices[name], {})

    def run_any_command(self):
        self.run(self.random.choice(["measure", "compare"]))

    def swap_cells(self):
        first, second = (self.manifest[name] for name in self.random.sample(sorted(self.manifest), 2))
        column = self.random.choice(["id", "visit", "age"])
        first[column], second[column] = second[column], first[column]
        self.run_any_command()

    def remove_or_restore_row(self):
        if self.removed:
            self.manifest, self.removed = self.manifest | self.removed, {}
        else:
            self.removed = {(name := self.choose_name()): self.manifest.pop(name)}
        self.run_any_command()

    def replace_image(self):
        (unused_index,) = set(range(5)) - set(self.image_indices.values())
        self.image_indices[name := self.choose_name()] = unused_index
        self.write_image(f"photos/{name}.jpg", unused_index)
        self.run_any_command()

    def change_verdict(self):
        name, verdict = self.choose_name(), self.random.choice(list(Verdict))
        self.edit(name, edits.save_verdict, verdict)
        self.get_review(name)[edits.save_verdict] = verdict

    def toggle_correction(self):
        review = self.get_review(name := self.choose_name())
        review[edits.save_parts] = {} if review.get(edits.save_parts) else {"fovea": CORRECTED_FOVEA}
        self.edit(name, edits.save_parts, review[edits.save_parts])

    def summarise(self):
        venule.summarise(self.output_directory, figures=False)

    def export(self):
        reviews = [self.get_review(name) for name in self.manifest]
        verdicts = [review.get(edits.save_verdict) for review in reviews]
        expected_count = sum(
            verdict != Verdict.EXCLUDED and (verdict == Verdict.ACCEPTED or bool(review.get(edits.save_parts)))
            for review, verdict in zip(reviews, verdicts, strict=True)
        )
        labels = Path(f"labels-{next(self.directory_numbers)}")
        with suppress(venule.UsageError):
            venule.export_labels(self.output_directory, labels)
        assert len(list(labels.glob("**/vessels/*.png"))) == expected_count

    def recover(self):
        self.lose_database_and_recover()
        self.forget_withdrawn_reviews()

    def purge(self):
        venule.purge(self.output_directory)
        self.forget_withdrawn_reviews()

    def forget_withdrawn_reviews(self):
        self.reviews = {self.image_indices[name]: self.get_review(name) for name in self.manifest}

    def check_against_fresh_run(self):
        sync_tables(self.output_directory)
        fresh = Study(lambda path, index: None, f"fresh-{next(self.directory_numbers)}")
        fresh.manifest = self.manifest
        fresh.run()
        for name in self.manifest:
            for save, value in self.get_review(name).items():
                fresh.edit(name, save, value)
        fresh.run("compare"), venule.summarise(fresh.output_directory, figures=False)

        assert parse_rows(self.read_table()) == parse_rows(fresh.read_table(), pytest.approx)
        if Path("out/participants.csv").exists() and "id" in (rows := self.read_table("participants.csv"))[0]:
            assert parse_rows(rows) == parse_rows(fresh.read_table("participants.csv"), pytest.approx)
        if Path("out/changes.csv").exists():
            for row, expected in zip(self.read_table("changes.csv"), fresh.read_table("changes.csv"), strict=True):
                if "pair_outdated" in row["reasons"]:
                    row, expected = (dict(list(cells.items())[:6]) for cells in (row, expected))
                assert parse_rows([row]) == parse_rows([expected], pytest.approx)
        shutil.rmtree(fresh.output_directory)


def parse_rows(rows, wrap_number=lambda number, **tolerances: number):
    """Parse the measurements, which after a recovery follow from a rounded fovea. Files count by their presence."""

    def parse_cell(column, text):
        with suppress(ValueError):
            return text if column == "id" else wrap_number(float(text), rel=1e-3, abs=1e-3)
        return bool(text) if column in FILE_COLUMNS else text

    return [{column: parse_cell(column, text) for column, text in row.items()} for row in rows]


@pytest.mark.usefixtures("cached_workers")
@pytest.mark.parametrize("seed", range(int(os.environ.get("VENULE_SEQUENCES", 2))))
def test_random_sequence_gives_the_tables_of_a_fresh_run(write_image, seed):
    study = RandomStudy(write_image, seed)
    study.run("compare")
    actions = [study.swap_cells, study.remove_or_restore_row, study.replace_image, study.run_any_command]
    actions += [
        study.change_verdict,
        study.toggle_correction,
        study.summarise,
        study.export,
        study.recover,
        study.purge,
    ]
    steps = study.random.sample(actions * 2, STEP_COUNT)
    for index, action in enumerate(steps, start=1):
        action()
        if index % 5 == 0 or index == STEP_COUNT:
            study.check_against_fresh_run()
