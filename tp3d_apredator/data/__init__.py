"""Terrain, a multibeam simulator, and pairs of submaps with a known motion."""
