"""One module for each dataset, defining `DATASET`. `--help` imports them all, so heavy imports go in functions."""
