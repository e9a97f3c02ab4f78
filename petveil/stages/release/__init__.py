"""Decide what enters and leaves the folder to share."""
