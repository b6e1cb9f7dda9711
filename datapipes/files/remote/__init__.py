"""Files behind fsspec URLs."""
