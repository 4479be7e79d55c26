"""From a recording of the open strings to a guitar profile."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from guitarbench.decoding.attacks import ATTACK_FRAMES, Pickups, estimate_pickups, measure_attack
from guitarbench.decoding.profile import GuitarProfile, read_profile, write_profile
from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.features.audio_statistics import compute_audio_statistics
from guitarbench.features.inharmonicity import STRING_CONSTANTS, measure_strings
from guitarbench.features.partials import BIN_COUNT, SPECTRA_SIZE, compute_linear_spectrum, compute_partials
from guitarbench.features.waveform import resample_blocks
from guitarbench.files import PathLike
from guitarbench.formats.recording import read_recording_blocks
from guitarbench.inference.transcriber import Transcriber
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE
from guitarbench.music.fretboard import STANDARD_TUNING, Tuning, resolve_tuning
from guitarbench.music.notes import Notes, Technique
from guitarbench.music.string_sets import constant_to_inharmonicity
from guitarbench.music.track import Track
from guitarbench.runs.run import BUNDLED_RUN, StoredRun

MAX_SECONDS = 600
SEGMENT_SECONDS, SEGMENT_COUNT = 0.3, 4  # Each note is measured in consecutive segments.
MIN_NOTE_SECONDS = 0.25
MIN_OPEN_FRACTION = 0.6
MIN_FIT_CONTRAST = 2.0
INSTRUCTIONS = "Record the open strings one at a time, and let each ring for a second."


def calibrate(
    audio: PathLike, *, out: PathLike | None = None, tuning: Tuning | str | None = None, overwrite: bool = False
) -> GuitarProfile:
    """Measure a guitar's strings and pickups, so that `transcribe` tells the strings apart more reliably.

    Parameters
    ----------
    audio : str or Path
        One recording, of at most 10 minutes, of the six open strings played one at a time, in any order.
    out : str or Path, optional
        The JSON file to write.
    tuning : Tuning or str, optional
        The tuning of the recording, such as `"drop-d"`. By default, standard tuning.
    overwrite : bool, default False
        Replace an earlier profile at `out`. Other files are never replaced.

    Returns
    -------
    profile : GuitarProfile
        Pass it, or `out`, as `guitar` to `transcribe`.

    Raises
    ------
    GuitarbenchError
        If a string is missing or unclear, or most of the notes are fretted.

    Examples
    --------
    >>> import guitarbench as gb
    >>> import soundfile
    >>> notes = gb.Notes(onset=range(1, 7), offset=range(2, 8), string=range(6), fret=[0] * 6)
    >>> soundfile.write("open-strings.wav", gb.synthesize(notes, 8), 22050)
    >>> gb.calibrate("open-strings.wav", out="guitar.json").pitches
    (40, 45, 50, 55, 59, 64)
    """
    path, tuning = Path(audio).expanduser(), resolve_tuning(tuning or STANDARD_TUNING, 0)
    if len(tuning) != len(STANDARD_TUNING) or len(set(tuning.strings)) < len(tuning):
        raise GuitarbenchError(f"`tuning` must have six strings of different pitches; got {tuning.strings}.")
    if not path.is_file():
        raise GuitarbenchError(f"There is no file {path}. {INSTRUCTIONS}")
    if (output_path := None if out is None else Path(out).expanduser()) and output_path.exists():
        if not overwrite:
            raise GuitarbenchError(f"{output_path} exists. Pass `overwrite=True` to replace it, or change `out`.")
        read_profile(output_path)
    read = partial(read_recording_blocks, path, longest=MAX_SECONDS)
    statistics = compute_audio_statistics(read)
    track = Track(path.stem, statistics.seconds, Notes(*np.zeros((4, 0))), tuning=tuning)
    notes = Transcriber(StoredRun.read(BUNDLED_RUN), "auto").predict_notes(read, statistics, track)
    notes = _select_open_strings(notes, tuning, path)
    # Resampling cancels the detuning, and keeps B.
    speed = 2 ** (-statistics.detuning / 12)
    signal = np.concatenate(list(resample_blocks(read(), SAMPLE_RATE, statistics.level, speed)))
    notes = replace(notes, onset=notes.onset / speed, offset=notes.offset / speed)
    sums = measure_strings(compute_linear_spectrum(signal), _list_segments(notes), tuning)
    if unclear_strings := np.flatnonzero(np.ptp(sums, axis=1) < MIN_FIT_CONTRAST).tolist():
        names = format_list(
            f"string {len(tuning) - string} (MIDI {tuning.strings[string]})" for string in unclear_strings
        )
        raise GuitarbenchError(f"{path} has no clear note of the open {names}. {INSTRUCTIONS} Check `tuning`.")
    inharmonicity = constant_to_inharmonicity(STRING_CONSTANTS[sums.argmax(1)], tuning.open_pitches)
    rounded = tuple(float(f"{value:.3g}") for value in inharmonicity)
    profile = GuitarProfile(tuple(tuning.strings), rounded, _measure_pickups(signal, notes, tuning))
    if output_path:
        write_profile(output_path, profile)
    return profile


def _select_open_strings(notes: Notes, tuning: Tuning, path: Path) -> Notes:
    """Return the notes that have the pitch of an open string, on that string."""
    notes = notes[(notes.offset - notes.onset > MIN_NOTE_SECONDS) & ~notes.has(Technique.DEAD)]
    rows, string = np.nonzero(notes.get_sounding_pitches(tuning)[:, None] == tuning.open_pitches)
    if len(rows) < MIN_OPEN_FRACTION * len(notes):
        raise GuitarbenchError(
            f"{path} has {format_count(len(notes), 'note')}, of which only {len(rows)} are open strings. "
            f"{INSTRUCTIONS} Check `tuning`."
        )
    return Notes(notes.onset[rows], notes.offset[rows], string, 0 * string)


def _list_segments(notes: Notes) -> Notes:
    segments = notes[np.arange(len(notes)).repeat(SEGMENT_COUNT)]
    onset = (notes.onset[:, None] + SEGMENT_SECONDS * np.arange(SEGMENT_COUNT)).ravel()
    return replace(segments, onset=onset)[segments.offset - onset > MIN_NOTE_SECONDS]


def _measure_pickups(signal: Array, notes: Notes, tuning: Tuning) -> Pickups:
    levels, padded = [], np.pad(signal, (HOP_LENGTH, 0))
    for onset, string in zip(notes.onset.tolist(), notes.string.tolist(), strict=True):
        features = compute_partials(padded[round(onset * SAMPLE_RATE) :][: (ATTACK_FRAMES + 1) * HOP_LENGTH])
        levels.append(measure_attack(features[1:, BIN_COUNT:SPECTRA_SIZE], tuning.strings[string]))
    return estimate_pickups(np.array(levels), notes.string)
