"""Guitar Pro files: the binary formats of versions 3 to 5, and the XML of versions 6 to 8."""
