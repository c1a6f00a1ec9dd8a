"""Building, checking and timing programs in worker processes."""
