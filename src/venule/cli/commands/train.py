"""`venule train`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from venule.cli.commands.evaluate import Partition
from venule.cli.terminal import print_message, show_progress
from venule.errors import require_extra


class Device(StrEnum):
    """The choices of `--device`."""

    auto = "auto"
    cpu = "cpu"
    cuda = "cuda"


DeviceName = Annotated[Device, typer.Option(help="auto uses a GPU if there is one.")]


class Command(TyperCommand):
    """Accepts `--unlabelled A B`, which would otherwise pass B as a labelled directory."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Repeat `--unlabelled` before each further directory that follows it."""
        expanded: list[str] = []
        for argument in args:
            is_continuation = (
                expanded[-2:-1] == ["--unlabelled"] and not argument.startswith("-") and Path(argument).is_dir()
            )
            expanded += ["--unlabelled"] * is_continuation + [argument]
        return super().parse_args(ctx, expanded)


def train(
    method: Annotated[
        str, typer.Argument(help="venule, unet, another that `venule models` lists, or your own module:Class.")
    ],
    data: Annotated[list[Path], typer.Option(help="One or more directories of labelled images.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The run directory. An unfinished run is resumed.")],
    more_data: Annotated[list[Path] | None, typer.Argument(hidden=True, metavar="")] = None,
    recipe: Annotated[str, typer.Option(help="A recipe's name, or a TOML file of changes to cpu.")] = "cpu",
    steps: Annotated[int | None, typer.Option(min=1, help="Overrides the recipe's.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Overrides the recipe's.")] = None,
    partition: Partition = "standard",
    init: Annotated[str | None, typer.Option(help="Fine-tune this earlier run or shipped model.")] = None,
    unlabelled: Annotated[
        list[Path] | None, typer.Option(help="Directories of images for --init to pseudo-label.")
    ] = None,
    device: DeviceName = Device.auto,
    loaders: Annotated[int | None, typer.Option(min=0, help="Data loader processes.  [default: none on a CPU]")] = None,
) -> None:
    """Train a model that --model accepts."""
    with require_extra("train"):
        from venule.training import stages
        from venule.training.checkpoint import TrainingProgress

    with show_progress("Steps") as advance:

        def report_step(progress: TrainingProgress) -> None:
            advance(progress.step, progress.setup["steps"])
            if progress.history and (last := progress.history[-1])["step"] == progress.step:
                psnr = f", PSNR {last['psnr']:.2f} dB" if "psnr" in last else ""
                if progress.step:
                    print_message(
                        f"step {last['step']}: loss {last['loss']:.4f}, validation Dice {last['dice']:.4f}{psnr}"
                    )
                else:
                    print_message(f"Initial model: validation Dice {last['dice_as_it_came']:.4f}{psnr}")

        changes = {name: value for name, value in (("steps", steps), ("seed", seed)) if value is not None}
        directories = [*data, *(more_data or ())]  # `--data A B` leaves B as an argument
        card = stages.train(
            method,
            directories,
            out,
            recipe=recipe,
            changes=changes,
            init=init,
            unlabelled=unlabelled or (),
            partition=partition,
            device=device,
            loaders=loaders,
            on_step=report_step,
        )
    if card:
        last = stages.read_stage_progress(out)[-1]
        initial_dice = last.history[0].get("dice_as_it_came")
        comparison = f", against {initial_dice:.4f} at the start" if initial_dice else ""
        print_message(f"Kept step {card.steps}, with validation Dice {card.validation_dice:.4f}{comparison}.")
        if not card.steps:
            print_message(
                "No step validated better, so the model keeps its initial weights. Only its threshold may differ."
            )
        if last.elapsed:
            print_message(
                f"Waiting for batches took {last.waiting / last.elapsed:.0%} of the time. Curves: {out / 'curves.png'}"
            )
        print_message(f"To score it: venule evaluate --data {directories[0]} --model {out}")
