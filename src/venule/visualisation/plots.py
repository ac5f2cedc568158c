"""Training curves, drawn without pyplot so that they need no display and share no state."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure


def plot_training_curves(histories: Sequence[Sequence[Mapping[str, Any]]], path: Path) -> None:
    """Save to `path` the `loss` and `dice` at each `step` of `histories`, one training stage after another."""
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    starts = np.cumsum([0, *(history[-1]["step"] for history in histories[:-1])])
    titles = {"loss": "Training loss", "dice": "Dice on held-out images"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        for start, history in zip(starts, histories, strict=True):
            axes.plot(*np.array([(start + entry["step"], entry[key]) for entry in history], float).T, marker=".")
        axes.set(title=title, xlabel="Step")
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=120)
