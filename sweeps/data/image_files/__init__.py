"""Image files: finding and labelling them, decoding them, and a backbone's features of them.
It may import the rest of data, but for `images`.
"""
