"""Neighbours, voxels, surfaces and rigid motions, on NumPy arrays."""
