"""Ways to make a picture of a PET look more like that of its CT."""
