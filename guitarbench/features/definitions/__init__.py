"""One module for each input feature, named after it, that defines `FEATURE`. Listing them imports nothing heavy."""

from pkgutil import iter_modules

FEATURE_NAMES = tuple(module.name for module in iter_modules(__path__))
