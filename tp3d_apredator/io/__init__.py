"""Reading soundings and writing results."""
