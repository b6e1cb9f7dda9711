"""From mapped rows to the tensors of a batch. One collator a file."""
