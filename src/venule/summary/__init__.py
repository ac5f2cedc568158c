"""From the results of images to what a study publishes: participants, exclusions, figures and methods."""
