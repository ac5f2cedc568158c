"""Train a network by a recipe, and export it as an ONNX model. Needs the `train` extra."""
