"""From descriptors to a verified pose."""
