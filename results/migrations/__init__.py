"""The only code that knows what earlier releases stored.

It works on plain JSON, and imports nothing else of `results`.
"""
