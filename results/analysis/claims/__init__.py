"""Whether one method beats another. `comparison` decides that, and the finding, the verdict and `--against` word it.
It may import the rest of analysis.
"""
