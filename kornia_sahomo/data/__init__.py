"""Source images, invented modalities and the pair generator."""
