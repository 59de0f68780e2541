"""Retrieval on labelled sets, with everything fitted on the other folds."""
