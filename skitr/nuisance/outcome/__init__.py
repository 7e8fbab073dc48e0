"""Models of the expected outcome under each arm."""
