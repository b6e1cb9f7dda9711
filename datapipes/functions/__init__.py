"""The user's functions: how they travel to workers, and how a change in them is noticed."""
