"""Synthetic people and their scans."""
