"""How files are cut into blocks, and blocks become columns."""
