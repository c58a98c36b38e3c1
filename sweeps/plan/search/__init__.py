"""From a spec's `search` block to each cell's studies: its space, its sampler, and what it starts with.
It may import the routing and the resolver.
"""
