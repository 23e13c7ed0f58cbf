"""Published figures, which tables show beside a sweep's rows and never test."""
