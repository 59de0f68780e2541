"""Similar brains from a 3D T1, an FDG PET or both, after Zhang et al."""
