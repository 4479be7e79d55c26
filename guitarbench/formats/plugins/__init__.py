"""One module for each format of `registry.py`. Its name, with hyphens for underscores, is the value of `format`."""
