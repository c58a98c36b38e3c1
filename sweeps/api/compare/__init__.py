"""From a user's files to the spec of a comparison.
It may import executors, plan and data.
"""
