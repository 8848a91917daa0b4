"""Recall, rotation error and translation error on seeded pairs."""
