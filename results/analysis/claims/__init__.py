"""Whether one method beats another: paired tests, the luck of a search, and the methods' budgets.
It may import the rest of analysis.
"""
