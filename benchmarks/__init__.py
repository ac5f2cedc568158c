"""The commands behind Venule's published figures: `python -m benchmarks.NAME [--update-docs]`."""
