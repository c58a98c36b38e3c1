"""Remote storage: its filesystems, their errors, and waiting out an outage.
It may import nothing else of store.
"""
