"""The method `stable_columns`: its test, the search for subsets to test, and the model that it ships.
It may import what algorithms may.
"""
