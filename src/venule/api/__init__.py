"""The public functions on one image or one pair, and their results, which can be displayed and saved."""
