"""Sweep specs: reading them, their schema, their distributions and the presets. No torch."""
