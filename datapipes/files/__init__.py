"""Listing files, reading their bytes from a disk or a URL, and the cache folder."""
