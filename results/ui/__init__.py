"""The live page: a local server that reads run folders and changes nothing.
It may import all the rest of results.
"""
