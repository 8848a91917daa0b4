"""Stacking the bands of a camera that has a lens for each."""
