"""Rendering audio from notes."""
