"""Makes the shipped model and the outline network of the lesion analysis."""
