"""Segment and measure the blood vessels in colour fundus photographs."""

import lazy_loader

__version__ = "0.4.0.dev0"

# `__init__.pyi` lists the exports. They are lazy, so that `venule --help` does not wait for NumPy and OpenCV.
__getattr__, __dir__, _exports = lazy_loader.attach_stub(__name__, __file__)
_NEED_TRAIN_EXTRA = ("load_network", "predict", "preprocess", "preprocess_mask", "study", "train")
__all__ = [name for name in _exports if name not in _NEED_TRAIN_EXTRA]
