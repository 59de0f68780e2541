"""Words, topics, matching and scoring: arrays in, arrays out."""
