"""Starting Ray, training on Ray Tune, and running tasks as Ray tasks.
Every private name of Ray is in compat.py.
"""
