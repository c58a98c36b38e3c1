"""Methods that protect rare groups of rows, whether those are given or inferred.
It may import what algorithms may import.
"""
