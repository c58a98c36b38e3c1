"""The files of a run folder, on a disk or on remote storage, and the records in them.
It may import migrations.
"""
