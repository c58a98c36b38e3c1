"""From a spec to the configurations of its trials.
It may import data.
"""
