"""Finding a shortcut from how the training environments differ, and the groups that it makes.
It may import engine, models, evaluation and datasets.
"""
