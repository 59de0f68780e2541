"""Time and memory, beside the peers and on small and large inputs. `make bench` runs it."""
