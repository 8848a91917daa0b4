"""The A-Predator network."""
