"""Making and scoring a refined model."""
