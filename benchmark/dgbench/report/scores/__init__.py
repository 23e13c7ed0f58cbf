"""The selected checkpoints' scores, with the captions and notes that describe them."""
