"""One measure a file. Each defines `measure(bench)`, and the file name is the name on the command line."""
