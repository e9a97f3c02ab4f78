"""Read and write each file format."""
