"""Losses, batches and the training loop. The loop needs the `train` extra."""
