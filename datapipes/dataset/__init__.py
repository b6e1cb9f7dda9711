"""From a chain of stages to the batches of one lane."""
