"""Aligning a score to a recording, and evaluating the alignment."""
