"""Search by any lesion that a reader marks, on any CT or MR."""
