"""Classical image operators: contrast, morphology, vesselness and synthetic degradation."""
