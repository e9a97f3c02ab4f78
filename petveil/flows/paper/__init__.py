"""The steps that redo the published PET study."""
