"""The statistics of reader studies, after Faruque et al. (2012)."""
