"""Correcting the navigation of a whole survey."""
