"""Replace a face with a fixed shape, and check that it is gone."""
