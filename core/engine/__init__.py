"""Running a model fast, replay included, with no knowledge of methods.
It may import sparsity, evaluation and datasets.
"""
