"""Model cards, pre-processing, inference with ONNX Runtime, and the shipped weights."""
