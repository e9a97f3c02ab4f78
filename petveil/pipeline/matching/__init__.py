"""Distances between faces, and the ranks that follow from them."""
