"""The folder to share, and the records of what it holds."""
