"""`join_rows`"""
