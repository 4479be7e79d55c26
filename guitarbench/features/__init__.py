"""Waveforms and the spectral features computed from them."""
