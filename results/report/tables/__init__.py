"""Results as Parquet tables and as tables of text.
It may import analysis and store.
"""
