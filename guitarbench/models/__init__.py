"""One file for each network, with its loss and its decoding."""

from importlib.util import find_spec

from guitarbench.errors import GuitarbenchError

if find_spec("torch") is None:
    raise GuitarbenchError(
        "This needs PyTorch, which the base install omits. In guitarbench's source directory, run "
        "`pip install '.[train]'`."
    )
