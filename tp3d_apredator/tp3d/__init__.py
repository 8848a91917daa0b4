"""The adapter for torch-points3d: a model, a dataset and a tracker, and the configs that name them."""
