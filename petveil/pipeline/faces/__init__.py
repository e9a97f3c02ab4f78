"""From voxels to a head, its face, a picture of it and landmarks."""
