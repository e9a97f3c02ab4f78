"""The clinical table that goes with a release."""
