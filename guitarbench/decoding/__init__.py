"""From the bundled network's outputs to tablature, with NumPy alone, so that every backend shares it."""
