"""Sparse matrices in memory or on disk, and temporary files."""
