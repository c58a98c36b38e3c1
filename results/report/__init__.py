"""A run as Python sees it, and its report: tables, plots, paper output, trackers, the page and the notebook.
It may import analysis and store.
"""
