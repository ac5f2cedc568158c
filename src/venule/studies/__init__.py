"""Studies, which train and compare a grid of models. Needs the `train` extra."""
