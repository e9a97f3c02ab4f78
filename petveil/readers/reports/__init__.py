"""The pages and sentences of reader studies."""
