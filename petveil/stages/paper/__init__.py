"""The published PET study's denoisers, photos and objectives."""
