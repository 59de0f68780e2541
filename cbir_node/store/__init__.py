"""Everything that the node keeps: SQL and data files."""
