"""Inference around the two stages: the pyramid search, the finish, and the decision to refuse."""
