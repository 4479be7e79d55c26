"""The order in which a score's bars are played: repeats, endings and jumps."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby

from guitarbench.errors import GuitarbenchError
from guitarbench.music.score import Bar

MAX_PLAYED_BARS = 20_000


def get_playback_order(bars: Sequence[Bar]) -> list[int]:
    """Return the indices of `bars` in playback order.

    Each jump is taken once, after any repeat that closes in its bar. After a jump, repeats are not taken
    and the last ending is played.
    """
    endings = _extend_endings(bars)
    repeat_starts = _find_repeat_starts(bars, endings)
    masks: Counter[int] = Counter()
    later_endings = [0] * len(bars)
    for index in reversed(range(len(bars))):
        later_endings[index] = masks[repeat_starts[index]]
        masks[repeat_starts[index]] |= endings[index]
    last_pass = {repeat_start: max(0, mask.bit_length() - 1) for repeat_start, mask in masks.items()}
    mark_indices = {mark: index for index, bar in reversed(list(enumerate(bars))) for mark in bar.marks}

    order: list[int] = []
    passes: Counter[int] = Counter()  # By the bar that opens a repeat.
    close_counts: Counter[int] = Counter()  # By the bar that closes one.
    taken_jumps: set[tuple[int, object]] = set()
    index, steps, is_after_jump, until, is_repeating = 0, 0, False, None, False
    while index < len(bars):
        bar, repeat_start, steps = bars[index], repeat_starts[index], steps + 1
        if len(order) >= MAX_PLAYED_BARS or steps > 20 * MAX_PLAYED_BARS:
            raise GuitarbenchError(f"it plays for over the limit of {MAX_PLAYED_BARS:,} bars. Check its repeat signs")
        if index == repeat_start and not is_repeating:
            passes[repeat_start] = 0
        is_repeating = False
        this_pass = 1 << (last_pass[repeat_start] if is_after_jump else passes[repeat_start])
        if endings[index] and not endings[index] & this_pass:
            # A repeat sign under another pass's bracket still counts, unless this pass has a bracket to come.
            is_repeating = (
                not is_after_jump and passes[repeat_start] < bar.passes - 1 and not later_endings[index] & this_pass
            )
            passes[repeat_start] += is_repeating
            index = repeat_start if is_repeating else index + 1
            continue
        order.append(index)

        if bar.passes and not is_after_jump:
            close_counts[index] += 1
            should_repeat = (
                passes[repeat_start] < max(last_pass[repeat_start], bar.passes - 1)
                if endings[index]
                else close_counts[index] < bar.passes
            )
            if should_repeat:
                passes[repeat_start] += 1
                index, is_repeating = repeat_start, True
                continue
            close_counts[index] = 0

        jump = next((jump for jump in bar.jumps if (index, jump) not in taken_jumps), None)
        if until == "Fine" and until in bar.marks:
            break
        if until and f"Da{until}" in bar.marks and until in mark_indices:
            index, is_after_jump, until = mark_indices[until], False, None
        elif jump and (jump.target is None or jump.target in mark_indices):
            taken_jumps.add((index, jump))
            index, is_after_jump, until = mark_indices[jump.target] if jump.target else 0, True, jump.until
        else:
            # After the bar with the jump, repeats are taken again.
            is_after_jump = is_after_jump and not bar.jumps
            index += 1
    return order


def _find_repeat_starts(bars: Sequence[Bar], endings: list[int]) -> list[int]:
    """Return where a repeat sign in each bar goes. Repeats may nest, and one start may serve several."""
    stack: list[int] = []
    repeat_starts, is_closed = [], False
    for index, bar in enumerate(bars):
        if bar.opens_repeat:
            stack = [*stack[: len(stack) - is_closed], index]
            is_closed = False
        elif is_closed and len(stack) > 1 and not endings[index]:
            stack.pop()
            is_closed = False
        repeat_starts.append(stack[-1] if stack else 0)
        is_closed = is_closed or (bool(bar.passes) and bool(stack))
    return repeat_starts


def _extend_endings(bars: Sequence[Bar]) -> list[int]:
    """Return each bar's mask of passes. Files often mark only the first bar of a bracket that ends at a repeat."""
    endings = [bar.endings for bar in bars]
    start = None
    for index, bar in enumerate(bars):
        start = index if bar.endings else None if bar.opens_repeat else start
        if bar.passes and start is not None:
            endings[start : index + 1] = [bars[start].endings] * (index + 1 - start)
            start = None
    return endings


def select_bar_range(order: list[int], first: int, last: int) -> list[int]:
    """Return the first run of `order` that plays from written bar `first` to `last`, with the repeats inside it."""
    for is_inside, run in groupby(order, lambda bar: first <= bar <= last):
        if is_inside and {first, last} <= set(bars := list(run)):
            return bars[bars.index(first) :]
    raise GuitarbenchError(
        f"bars {first + 1} to {last + 1} are never played consecutively (the score has {max(order) + 1}). "
        "Pass other `bars`"
    )
