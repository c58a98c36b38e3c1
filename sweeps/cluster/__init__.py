"""Running sweeps as jobs on a Ray cluster."""
