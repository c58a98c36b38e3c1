"""What `export` fits after a sweep: the chosen method on every row, and a decision on rows that it did not train on."""
