"""Decode images and masks, detect the field of view (FOV), and resample to a model's working grid."""
