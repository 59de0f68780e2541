"""The `cbir-node` command."""
