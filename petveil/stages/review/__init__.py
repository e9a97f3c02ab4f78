"""The last steps of a release: decisions on scans, what is left to do, and the signature."""
