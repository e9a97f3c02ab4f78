"""Render a face, and place landmarks on the picture."""
