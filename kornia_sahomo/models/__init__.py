"""The network and its parts. They know nothing of files, the command line or training."""
