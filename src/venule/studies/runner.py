"""Run a study: train and score each trial that has no record, and then write the report."""

import math
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import torch
from filelock import FileLock, Timeout

from venule.arrays import Array
from venule.errors import UsageError
from venule.evaluation.results import Evaluation, score_examples
from venule.evaluation.scoring import PREDICTION_SOURCE
from venule.models.predictors import Predictor, open_model
from venule.models.session import can_use_cuda
from venule.studies.config import StudyConfig, Trial, load_study
from venule.studies.records import ScoreSheet, TrialRecord
from venule.studies.report import write_report
from venule.system import describe_processor
from venule.training.checkpoint import TrainingProgress
from venule.training.quantisation import count_weights
from venule.training.stages import read_stage_progress, train


def study(
    file: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    device: str = "auto",
    on_trial: Callable[[str], None] = lambda announcement: None,
    on_step: Callable[[TrainingProgress], None] = lambda progress: None,
) -> Path | None:
    """Train and compare a grid of methods, as `venule study` does.

    Args:
        file: The study, in TOML.
        out: The directory for runs, records, tables and figures. Processes that share it divide the trials.
        data: The directory that has each dataset under its name. By default that of `file`.
        device: `cpu`, `cuda`, or `auto` for a GPU if there is one.
        on_trial: Called with a description of each trial as it starts.
        on_step: Called with the progress after each training step.

    Returns:
        The path of the Markdown page, or None if another process is still running a trial.

    Raises:
        UsageError: If the study or a recipe is invalid, or a dataset is missing.
    """
    file, out = Path(file), Path(out)
    config, data_directory = load_study(file), Path(data) if data else file.parent
    if _run_trials(config, data_directory, out, device, on_trial, on_step):
        return None
    return write_report(config, file.stem, data_directory, out)


def _run_trials(
    config: StudyConfig,
    data_directory: Path,
    output_directory: Path,
    device: str,
    on_trial: Callable[[str], None],
    on_step: Callable[[TrainingProgress], None],
) -> int:
    """Run the unfinished trials that no other process has locked, and return how many remain unfinished."""
    pending_trials = [
        trial for trial in config.expand_trials() if _list_unscored_datasets(config, trial, output_directory)
    ]
    for name in {name for trial in pending_trials for name in trial.score_on}:
        if not (data_directory / name).is_dir():
            raise UsageError(f"{data_directory} has no dataset {name}: pass the directory of datasets as --data")
    for number, trial in enumerate(pending_trials, start=1):
        with suppress(Timeout), FileLock(output_directory / "runs" / f"{trial.name}.lock", blocking=False):
            if datasets := _list_unscored_datasets(config, trial, output_directory):
                on_trial(f"{number} of {len(pending_trials)}: {trial.label} ({trial.name})")
                if trial.trained_on and not trial.get_model_path(output_directory).exists():
                    train(
                        trial.method,
                        data_directory / trial.trained_on,
                        trial.get_model_path(output_directory).parent,
                        recipe=trial.recipe,
                        changes=trial.changes,
                        partition=trial.partition,
                        device=device,
                        on_step=on_step,
                    )
                _score_trial(config, trial, datasets, data_directory, output_directory, device)
    return sum(bool(_list_unscored_datasets(config, trial, output_directory)) for trial in pending_trials)


def _list_unscored_datasets(config: StudyConfig, trial: Trial, output_directory: Path) -> list[str]:
    record = TrialRecord.load(output_directory, trial.name)
    return [name for name in trial.score_on if not record or config.get_sheet_name(trial, name) not in record.sheets]


def _score_trial(
    config: StudyConfig, trial: Trial, datasets: list[str], data_directory: Path, output_directory: Path, device: str
) -> None:
    # ONNX Runtime needs its own CUDA build, so `auto` checks it as well as torch.
    device = device if device != "auto" else "cuda" if torch.cuda.is_available() and can_use_cuda() else "cpu"
    model = None if trial.predictions else open_model(trial.get_model_path(output_directory), device, threads=1)
    record = TrialRecord.load(output_directory, trial.name) or _create_record(trial, model)
    for name in datasets:
        examples = trial.load_test_examples(data_directory, name)
        scorer = config.build_scorer(trial, model, name, examples)
        evaluation = score_examples(examples, scorer, thread_count=torch.get_num_threads())
        record.sheets[config.get_sheet_name(trial, name)] = _build_sheet(evaluation)
        record.save(output_directory, trial.name)


def _create_record(trial: Trial, model: Predictor | None) -> TrialRecord:
    gpu = f", {torch.cuda.get_device_name()}" if torch.cuda.is_initialized() else ""
    hardware = f"{describe_processor()}, {torch.get_num_threads()} thread(s){gpu}"
    if model is None:
        return TrialRecord(hardware, {}, 0, None, None)
    weights = count_weights(onnx.load(model.path)) if model.path.suffix == ".onnx" else 0
    minutes = (
        round(sum(progress.seconds for progress in read_stage_progress(model.path.parent)) / 60, 2)
        if trial.trained_on
        else None
    )
    return TrialRecord(hardware, model.card.recipe, weights, minutes, model.card.validation_dice)


def _build_sheet(evaluation: Evaluation) -> ScoreSheet:
    rows = [image_scores.by_source[PREDICTION_SOURCE] for image_scores in evaluation.scores]
    scores = {name: [None if math.isnan(row[name]) else round(row[name], 5) for row in rows] for name in rows[0]}
    roc, precision_recall = _round_curve(evaluation.roc), _round_curve(evaluation.precision_recall)
    seconds = round(float(np.mean([image_scores.seconds for image_scores in evaluation.scores])), 3)
    return ScoreSheet([example.name for example in evaluation.examples], scores, roc, seconds, precision_recall)


def _round_curve(curve: Array | None) -> list[float]:
    return [] if curve is None else curve.round(4).tolist()
