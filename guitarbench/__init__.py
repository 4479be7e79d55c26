"""A dataset toolkit and benchmark for guitar tablature transcription.

`__init__.pyi` lists the public names. Each is imported on first use, so that this import loads nothing heavy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
