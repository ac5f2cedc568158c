"""From a `Photograph` to an `Anatomy`: vessels, arteries and veins, landmarks, and quality control."""
