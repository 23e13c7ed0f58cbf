"""From stored results to tables. Nothing here imports torch."""
