"""The report's figures. Each is a matplotlib Figure that needs no display and no pyplot."""
