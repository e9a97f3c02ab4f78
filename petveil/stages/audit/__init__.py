"""Audit one scan, and match, review and sum up a cohort."""
