"""The report's figures.
It may import tables, analysis and store.
"""
