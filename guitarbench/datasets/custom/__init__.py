"""Building a dataset from a user's scores and recordings."""
