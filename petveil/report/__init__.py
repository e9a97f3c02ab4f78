"""HTML and figures, from results alone."""
