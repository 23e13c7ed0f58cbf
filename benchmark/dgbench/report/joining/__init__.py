"""One table from several sweeps: which rows it has, and which of them can be tested."""
