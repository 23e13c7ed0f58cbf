"""From a dataset to a run's splits and batches."""
