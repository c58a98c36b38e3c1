"""What a paper needs beside its tables: figures at column width, their data, and how the run was made.
It may import run, plots, tables, analysis and store.
"""
