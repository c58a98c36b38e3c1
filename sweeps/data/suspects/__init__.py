"""What should probably not be in a table: identifiers, totals, codes for no value, and columns that leak the target."""
