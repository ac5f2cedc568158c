"""A small study in the current directory, with the actions that its user can take."""

import shutil
from pathlib import Path

import venule
from tests.cli_helpers import read_csv_rows
from venule.store import edits
from venule.store.corrections import Verdict
from venule.store.directory import open_store
from venule.store.locks import lock_corrections
from venule.tables import write_table

CORRECTED_FOVEA = [300.0, 250.0]


class Study:
    """`manifest` maps each image's name to its cells. It starts with two visits of two participants."""

    def __init__(self, write_image, output_directory="out"):
        self.output_directory, self.manifest = Path(output_directory).resolve(), {}
        for index, name in enumerate("abcd"):
            write_image(f"photos/{name}.jpg", index)
            self.manifest[name] = {
                "id": ("007", "7")[index // 2],
                "visit": f"{2021 + index % 2}-01-15",
                "eye": "L",
                "age": 60 + index,
            }

    def run(self, command="measure", **options):
        rows = [{"path": f"photos/{name}.jpg"} | cells for name, cells in self.manifest.items()]
        write_table(Path("list.csv"), list({column: None for row in rows for column in row}), rows)
        return venule.run(command, "list.csv", self.output_directory, **options)

    def get_row(self, name):
        with open_store(self.output_directory) as store:
            return next(row for row in store.iter_rows() if Path(row.path).stem == name)

    def read_table(self, name="results.csv", *columns):
        rows = read_csv_rows(self.output_directory / name)
        return [tuple(row[column] for column in columns) for row in rows] if columns else rows

    def edit(self, name, save, value):
        with lock_corrections(self.output_directory):
            return save(self.get_row(name), value)

    def accept(self, name):
        return self.edit(name, edits.save_verdict, Verdict.ACCEPTED)

    def exclude(self, name):
        return self.edit(name, edits.set_excluded, True)

    def correct_fovea(self, name):
        return self.edit(name, edits.save_parts, {"fovea": CORRECTED_FOVEA})

    def revert(self, name):
        return self.edit(name, edits.save_parts, {})

    def lose_database_and_recover(self):
        shutil.rmtree(self.output_directory / ".venule")
        return venule.recover(self.output_directory)
