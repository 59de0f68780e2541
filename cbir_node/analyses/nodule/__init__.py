"""Lung nodules on chest CT."""
