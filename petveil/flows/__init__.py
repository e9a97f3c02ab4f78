"""Prefect flows and the Dask fan-out: the only code that imports either."""
