"""Find the head in a scan, and judge whether it shows a face."""
