"""Plugin classes that a script or a notebook hands over as objects, and not as files."""
