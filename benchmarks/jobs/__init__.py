"""One job a file. Each defines `JOB`, and the file name is the name on the command line."""
