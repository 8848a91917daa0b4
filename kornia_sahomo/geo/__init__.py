"""Placing frames on a georeferenced image."""

RADIUS = 100.0  # m that a frame may lie from its position; a drone's GPS is good to a tenth of it
