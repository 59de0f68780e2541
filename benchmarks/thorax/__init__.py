"""The simulated thorax cohort, the fitting of the shipped thorax models, and the paper's comparison."""
