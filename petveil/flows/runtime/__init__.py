"""Where jobs run, and what Prefect is told of them."""
