"""How well the brain's regions are found, and how little they depend on the way a head was scanned."""
