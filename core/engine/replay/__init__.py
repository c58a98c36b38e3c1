"""Recording tensor operations once and running them again without Python: as a list, compiled, or as a CUDA graph.
It knows nothing of methods, and may import seeding alone.
"""
