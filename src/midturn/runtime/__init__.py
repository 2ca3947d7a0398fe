"""Building blocks on trio."""
