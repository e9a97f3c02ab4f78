"""What a worker runs: load, call the pipeline, store."""
