"""The web app in which readers rate pairs of images."""
