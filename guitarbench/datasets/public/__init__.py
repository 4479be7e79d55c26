"""The prepare pipeline and the registry of public datasets."""
