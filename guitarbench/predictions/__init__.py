"""Finding, reading, validating and writing predictions."""
