"""How fast the lookup page and the API answer on a large index."""
