"""Which rank this is, and how ranks agree and share work. All use of the process group is here."""
