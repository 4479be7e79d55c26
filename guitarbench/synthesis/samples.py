"""A directory of note recordings and impulse responses. docs/synthesis.md describes its `index.csv`."""

from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.features.inharmonicity import MAX_FRAMES, measure_note
from guitarbench.features.partials import compute_linear_spectrum
from guitarbench.features.waveform import recording_to_waveform
from guitarbench.formats.recording import read_recording
from guitarbench.formats.text_table import read_table
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE
from guitarbench.music.fretboard import STANDARD_TUNING
from guitarbench.music.string_sets import STRING_SETS, inharmonicity_to_constant

INDEX_FILENAME = "index.csv"
COLUMNS = ("file", "guitar", "kind", "string", "midi_pitch", "technique")
KINDS = ("electric-direct", "electric-amplified", "steel", "nylon")
ONSET_SAMPLE = 441
MIN_POSITION_COUNT = 6  # A guitar with fewer distinct notes is not used.
# The use of each `technique` that has no pitch. Impulse responses are grouped by their directory's name.
UNPITCHED_GROUPS = {"dead": "dead", "fret_noise": "noise", "pick_noise": "noise"}


class NoteSample(NamedTuple):
    """A recorded note from its onset, with its measured B and fractional pitch."""

    waveform: Array
    inharmonicity: float
    pitch: float
    string: int


class SampleLibrary:
    """Reads each file on first use. `kinds` has the kind of each guitar that is not in `excluded_guitars`."""

    def __init__(self, directory: Path, excluded_guitars: Collection[str] = ()) -> None:
        self.directory, path = directory, directory / INDEX_FILENAME
        if not path.is_file():
            raise GuitarbenchError(f"{path} does not exist. A sample directory needs it: see docs/synthesis.md.")
        table = read_table(path, COLUMNS)
        self._note_rows: dict[str, list[dict[str, str]]] = defaultdict(list)
        self._files: dict[str, list[str]] = defaultdict(list)
        for line, *cells in zip(table.lines, *map(table.get_texts, COLUMNS), strict=True):
            row = dict(zip(COLUMNS, cells, strict=True))
            location, technique = f"{path}, line {line}", row["technique"].lower()
            if row["guitar"] in excluded_guitars:
                continue
            if not (directory / row["file"]).is_file():
                raise GuitarbenchError(f"{location}: {row['file']!r} does not exist. Correct or delete the row.")
            if technique == "normal":
                if not (row["kind"] in KINDS and row["midi_pitch"].isdecimal() and (row["string"] or "0").isdecimal()):
                    raise GuitarbenchError(
                        f"{location}: a note needs an integer midi_pitch, an integer or empty string, and a kind of "
                        f"{format_list(KINDS)}. Correct the row."
                    )
                self._note_rows[row["guitar"]].append(row)
            elif technique == "impulse_response" or technique in UNPITCHED_GROUPS:
                self._files[UNPITCHED_GROUPS.get(technique, Path(row["file"]).parent.name)].append(row["file"])
        if unknown_guitars := sorted(set(excluded_guitars) - set(table.get_texts("guitar"))):
            raise GuitarbenchError(f"{path} has no guitar named {format_list(unknown_guitars)}. Check the spelling.")
        self.position_counts = {
            name: len({(row["string"], row["midi_pitch"]) for row in rows}) for name, rows in self._note_rows.items()
        }
        self.kinds = {
            name: rows[0]["kind"]
            for name, rows in self._note_rows.items()
            if self.position_counts[name] >= MIN_POSITION_COUNT
        }
        if not (self.kinds or self._files or excluded_guitars):
            raise GuitarbenchError(
                f"{path} lists no usable recording. A guitar needs {MIN_POSITION_COUNT} different notes whose "
                "technique is 'normal'."
            )
        self._notes: dict[str, list[NoteSample]] = {}
        self._waveforms: dict[str, Array] = {}

    def load_notes(self, guitar: str) -> list[NoteSample]:
        if guitar not in self._notes:
            self._notes[guitar] = [self._load_note(row) for row in self._note_rows[guitar]]
        return self._notes[guitar]

    def draw_waveform(self, group: str, random: Generator) -> Array | None:
        """Return a random `dead`, `noise`, `cabinet` or `room` recording, or None if there is none."""
        if not (files := self._files.get(group)):
            return None
        if (file := files[random.integers(len(files))]) not in self._waveforms:
            self._waveforms[file] = self._read_waveform(file)
        return self._waveforms[file]

    def _load_note(self, row: dict[str, str]) -> NoteSample:
        waveform = self._read_waveform(row["file"])
        power = compute_linear_spectrum(waveform[: (MAX_FRAMES + 5) * HOP_LENGTH])[2:]
        inharmonicity, pitch = measure_note(power, int(row["midi_pitch"]))
        # Without a label, take the string that fits the inharmonicity, preferring low frets.
        frets = int(row["midi_pitch"]) - STANDARD_TUNING.open_pitches
        expected = STRING_SETS[row["kind"].partition("-")[0]].get_constants()
        costs = np.abs(expected - inharmonicity_to_constant(inharmonicity, pitch)) + np.where(frets < 0, 99, frets / 12)
        return NoteSample(waveform, inharmonicity, pitch, int(row["string"] or costs.argmin()))

    def _read_waveform(self, file: str) -> Array:
        waveform = recording_to_waveform(read_recording(self.directory / file), SAMPLE_RATE, normalize=True)
        if len(waveform) <= ONSET_SAMPLE:
            raise GuitarbenchError(
                f"{self.directory / file} ends before its onset at 20 ms. Delete its row in {INDEX_FILENAME}."
            )
        # A millisecond before the onset is kept, so that the attack is complete.
        return waveform[ONSET_SAMPLE - 22 :]


@lru_cache(1)
def open_library(directory: Path, excluded_guitars: tuple[str, ...] = ()) -> SampleLibrary:
    """Return a library that is shared within the process, so that each sample is decoded and measured once."""
    return SampleLibrary(directory, excluded_guitars)
