"""Planning and running sweeps on Ray Tune, and the command line."""
