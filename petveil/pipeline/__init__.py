"""Plain functions from arrays to arrays: no I/O, no orchestration."""
