"""Construction, unpacking and validation of targets."""
