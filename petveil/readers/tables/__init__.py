"""Read tables of ratings, in any of their forms."""
