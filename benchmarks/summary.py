"""Time `summarise` on a simulated cohort with both eyes: `python -m benchmarks.summary [PARTICIPANTS]`."""

import sys
import tempfile
from pathlib import Path

from benchmarks.harness import time_command
from tests.summary.cohorts import create_cohort
from venule.biomarkers.dictionary import BIOMARKER_COLUMNS

if __name__ == "__main__":
    participant_count = int(sys.argv[1]) if len(sys.argv) > 1 else 50_000
    with tempfile.TemporaryDirectory() as directory:
        create_cohort(Path(directory), participant_count, columns=BIOMARKER_COLUMNS)
        print(f"{participant_count:,} participants: {time_command('summarise', directory, '--by', 'diagnosis'):.1f} s")
