"""Find a cohort's files, and whose each is."""
