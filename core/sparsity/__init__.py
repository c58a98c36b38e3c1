"""Masks over a model's weights, units or input columns, the projection onto their budget, and cutting a model.
It may import evaluation and datasets.
"""
