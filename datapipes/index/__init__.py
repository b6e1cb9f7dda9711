"""What is known about the files before the first step, and how their blocks are read."""
