"""Tumors and nodes in FDG PET-CT of the thorax, after Song et al."""
