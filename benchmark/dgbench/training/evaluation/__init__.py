"""From a trained network to the sums that a result stores."""
