"""Rows that are not independent of each other: those of one subject, and copies.

Each cluster of such rows stays on one side of every split.
"""
