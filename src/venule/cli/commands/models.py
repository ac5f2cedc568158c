"""`venule models`."""

from venule.cli.terminal import print_message, print_table
from venule.models.registry import list_shipped_models
from venule.recipes import list_shipped_recipes


def models() -> None:
    """List the shipped models, and what can be trained."""
    from venule.models.predictors import open_model

    print_message("Shipped, for --model:")
    cards = {name: open_model(path).card for name, path in list_shipped_models().items()}
    print_table(
        (
            f"  {name}",
            f"predicts {', '.join(card.thresholds)}{', and restores' if card.sampling_steps else ''}",
            f"trained on {', '.join(card.training_data) or 'nothing: a classical filter'}",
        )
        for name, card in cards.items()
    )
    print_message("\nFor venule train:")
    print_table((f"  {method}", f"recipes: {', '.join(recipes)}") for method, recipes in list_shipped_recipes().items())
