"""`sliding_windows`"""
