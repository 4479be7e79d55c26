"""Training data and training of `guitarbench.music.bar_model`."""
