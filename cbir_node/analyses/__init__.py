"""The analyses: volumes in, findings and cases out."""
