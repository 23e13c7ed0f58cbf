"""Taking a selected model away, and predicting with it."""
