"""The training loop, and running folds as jobs."""

import guitarbench.models  # noqa: F401  Explains how to install torch, before a submodule imports it.
