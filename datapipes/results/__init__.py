"""`write_results`: an epoch through the user's function, into a store."""
