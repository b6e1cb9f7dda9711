"""From a plan to batches in the training loop: ranks, workers, read-ahead and transport."""
