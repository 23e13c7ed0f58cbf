"""An algorithm's state: finding it, saving it, and restoring it."""
