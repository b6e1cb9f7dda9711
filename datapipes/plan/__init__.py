"""Who reads which rows: pure arithmetic on row counts, with no I/O and no torch."""
