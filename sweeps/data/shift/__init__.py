"""Measuring what differs between the sites of a table, with scikit-learn in this process.
It may import the rest of data.
"""
