"""The built-in algorithms that are fitted in one call, with scikit-learn."""
