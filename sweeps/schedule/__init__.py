"""Which trial runs next, and how far the sweep has come. It needs no Ray.
It may import plan.
"""
