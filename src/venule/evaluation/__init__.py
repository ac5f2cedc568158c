"""Labelled datasets, metrics and statistics."""
