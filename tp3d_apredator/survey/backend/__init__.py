"""The back end: from ties to the corrections that the soundings bear out."""
