"""One search for pairs and maps: propose, refine, score, decide. Start with `pipeline`."""
