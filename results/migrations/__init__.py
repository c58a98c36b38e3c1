"""The only code that knows what earlier releases stored in run folders and exported models.
It works on plain JSON, and imports no other folder.
"""
