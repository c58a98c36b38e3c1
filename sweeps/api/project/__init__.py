"""Starting a project: the starter files, the spec's JSON Schema, and its reference page.
It may import plan.
"""
