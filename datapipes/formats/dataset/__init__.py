"""An object with `len` and `[i]`, as a format."""
