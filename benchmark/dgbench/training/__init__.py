"""One run: splits, batches, the loop, evaluation and checkpoints."""
