"""A track's beats as the bars and tempos that notation formats need."""

import numpy as np

from guitarbench.music.beats import Beats
from guitarbench.music.tempo_map import TempoMap
from guitarbench.music.track import Track

Meter = tuple[int, int]
MAX_BEATS_PER_BAR = 32


def get_meters_and_tempo(track: Track) -> tuple[list[Meter], TempoMap]:
    """Return bars from time 0 to the last note's end, and a tempo for each beat that puts it at its time.

    A lead-in gets separate bars, and a pickup a short meter. A track with no beats is in 4/4 at its tempo.
    """
    beats = track.beats or Beats.steady(track.tempo or 120, 1)
    downbeats = beats.get_downbeat_indices()
    counts = np.diff(downbeats, append=len(beats))
    counts[-1] = max(counts[-1], beats.per_bar[-1])
    bars = list(zip(counts.tolist(), beats.unit[downbeats].tolist(), strict=True))

    quarters = beats.count_sixteenths()[:-1] / 4
    seconds_per_quarter = np.diff(beats.time) / np.diff(quarters)
    tempo = TempoMap(quarters[:-1], seconds_per_quarter)
    if beats.time[0] > 0:
        sixteenths = max(1, round(4 * beats.time[0] / seconds_per_quarter[0]))
        count, unit = (sixteenths, 16) if sixteenths < 16 else (round(sixteenths / 4), 4)
        full_bar_count, remainder = divmod(count, MAX_BEATS_PER_BAR)
        bars = ([(remainder, unit)] if remainder else []) + [(MAX_BEATS_PER_BAR, unit)] * full_bar_count + bars
        lead_quarters = 4 * count / unit
        tempo = TempoMap(
            np.append(0, tempo.changes + lead_quarters), np.append(beats.time[0] / lead_quarters, seconds_per_quarter)
        )

    missing_quarters = tempo.seconds_to_quarters(track.notes.offset.max(initial=0)) - sum(
        4 * count / unit for count, unit in bars
    )
    return bars + bars[-1:] * max(0, int(np.ceil(missing_quarters / (4 * bars[-1][0] / bars[-1][1]) - 1e-6))), tempo
