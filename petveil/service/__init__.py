"""Serve jobs on schedules, under Prefect."""
