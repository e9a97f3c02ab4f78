"""The average head, and a scan's skin as measured along its rays."""
