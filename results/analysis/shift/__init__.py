"""What differs between the sites of a table, and what that calls for, in words and tables.
It may import store, and the cells.
"""
