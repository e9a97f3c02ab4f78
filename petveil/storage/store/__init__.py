"""The Zarr store of results, which any run can compute again."""
