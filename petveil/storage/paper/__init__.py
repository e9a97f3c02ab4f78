"""The published study's own inputs and weights."""
