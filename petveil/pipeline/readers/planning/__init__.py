"""From a pilot to the number of readers that a study needs."""
