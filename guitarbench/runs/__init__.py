"""The run directory, its recipe, and the tracks that each fold's weights have seen."""
