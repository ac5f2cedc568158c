"""Biomarkers from an image and its `Anatomy`, with a module for each family.

Unless stated otherwise, lengths and (x, y) points are in pixels of the measurement grid, and a missing value is NaN.
"""
