"""Methods that evaluate an average of several sets of weights.
It may import what algorithms may import.
"""
