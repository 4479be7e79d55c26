"""Choosing a string for each pitch: a small network scores the candidates, and a search keeps the result playable."""
