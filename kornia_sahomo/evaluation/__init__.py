"""Metrics and the benchmark protocol."""
