"""The front end: from files to submaps, and from their overlaps to ties."""
