"""Tell a volume from a stack of pictures."""
