"""The simulation studies of each paper."""
