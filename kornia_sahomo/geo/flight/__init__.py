"""Placing the frames of a flight together. `pipeline` calls the stages in turn."""
