"""Registration of two visits of one eye, and the change in its vessels at matched points."""
