"""Co-registering a scene with a reference."""
