"""Finding and reading cohorts, the Zarr store and its receipts, tables."""
