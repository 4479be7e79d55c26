"""Label rules: notes to frame and grid arrays, and frames back to notes."""
