"""The exception for invalid input, and helpers that format messages."""

from collections.abc import Iterable, Mapping


class GuitarbenchError(Exception):
    """Invalid input or an impossible request.

    The message names the file, the location in it, and how to fix the problem.

    Examples
    --------
    >>> import guitarbench as gb
    >>> try:
    ...     gb.open_dataset("missing")
    ... except gb.GuitarbenchError as error:
    ...     print("missing" in str(error))
    True
    """


def format_count(count: int, noun: str) -> str:
    """Return '1 track' or '2 tracks'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Iterable[object], *, max_items: int = 20) -> str:
    """Join `items` with commas, truncating after `max_items`."""
    names = [str(item) for item in items]
    return ", ".join(names[:max_items]) + (f" and {len(names) - max_items:,} more" if len(names) > max_items else "")


def get_option[T](options: Mapping[str, T], name: str, description: str) -> T:
    """Return `options[name]`, or raise an error that lists the valid names."""
    if name not in options:
        valid_names = format_list(options, max_items=40)
        raise GuitarbenchError(f"There is no {description} '{name}'. Choose from: {valid_names}.")
    return options[name]


def raise_errors(error_messages: Iterable[str], summary: str) -> None:
    """Raise one error that lists all `error_messages`, if there are any, so that the user can fix them together."""
    if lines := list(error_messages):
        raise GuitarbenchError(lines[0] if len(lines) == 1 else "\n  ".join([f"{len(lines):,} {summary}:", *lines]))
