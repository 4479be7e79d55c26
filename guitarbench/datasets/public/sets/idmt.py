"""IDMT-SMT-Guitar, parts 1 to 3: single notes, chords, licks and five pieces. Its authors define no split."""

import csv
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

from guitarbench.datasets.public.definition import TEST_SPLIT, Download, Files, Item, Labels, PublicSet, match_files
from guitarbench.errors import GuitarbenchError, format_count

BIBTEX = r"""@inproceedings{kehling2014idmt,
  author = {Kehling, Christian and Abe{\ss}er, J. and Dittmar, C. and Schuller, G.},
  title = {Automatic Tablature Transcription of Electric Guitar Recordings by Estimation of Score- and
    Instrument-Related Parameters},
  booktitle = {Proceedings of the 17th International Conference on Digital Audio Effects (DAFx)},
  pages = {219--226},
  year = {2014},
  note = {Dataset: Zenodo record 7544110}
}"""
DOWNLOADS = (Download("IDMT-SMT-GUITAR_V2.zip", 1_329_918_978, "06796e08731bccffaed6ae59361486e4"),)
DIRECTORY_PATTERN = r"(dataset1/[^/]+|dataset[23])"
GROUP_COUNT = 6
STRING_NAMES = ("E", "A", "D", "G", "B", "E1")
# Lick 7 is lick 1 with an accompaniment. Lick 8 is lick 2 with one, and lick 5 is the end of both.
SONG_OF_LICK = {7: 1, 5: 2, 8: 2}
GROUP_OF_LICK = {1: 0, 2: 1, 3: 2, 10: 2, 4: 3, 11: 3, 6: 4, 12: 4, 9: 5}
# The same 66 licks are played on each of three guitars.
LICKS, DEVELOPMENT_LICKS = {"part": "test", TEST_SPLIT: "licks"}, {"part": "development", TEST_SPLIT: "licks-dev"}
PART_OF_GUITAR = {"FS": LICKS, "LP": LICKS, "AR": DEVELOPMENT_LICKS}
EVENT_FIELDS = ("onsetSec", "offsetSec", "stringNumber", "fretNumber", "pitch")
TECHNIQUE_CODES = {
    "expressionStyle": {"BE": "BEND", "SL": "SLIDE", "VI": "VIBRATO", "HA": "HARMONIC", "DN": "DEAD"},
    "excitationStyle": {"MU": "PALM_MUTE"},
}


@cache
def load_licks() -> dict[str, dict[str, str]]:
    """Load each lick's annotation MD5, and its duration, which makes its labels independent of the audio file."""
    with Path(__file__).with_name("idmt_licks.csv").open(encoding="utf-8") as file:
        return {row.pop("track"): row for row in csv.DictReader(file)}


def get_attributes(track_id: str, audio: str) -> dict[str, str]:
    """Derive the music (`song`) and its fold (`group`) from the id alone, so that no subset moves a track."""
    subset, _, name = track_id.partition("_")
    group = None
    if lick := re.search(r"Lick(\d+)", name):
        number = SONG_OF_LICK.get(int(lick[1]), int(lick[1]))
        song, group = f"Lick{number}", GROUP_OF_LICK.get(number)
    # Part 2's exercises on one string (AR_E_fret_0-20) repeat part 1's single notes (G53-<pitch><string><fret>-...).
    elif match := re.search(r"-\d\d([1-6])\d\d-", name) or re.match(r"[A-Z]{2}_(E1|[EADGB])_", name):
        group = int(match[1]) - 1 if match[1].isdecimal() else STRING_NAMES.index(match[1])
        song = f"string-{STRING_NAMES[group]}"
    elif subset == "dataset1":
        song = re.sub(r".*_(?!\d+$)", "", name)  # A chord such as 1-E1-Major_00, after the guitar's name.
    else:
        song = re.sub(r"^[A-Z]{2}_|_(mono|poly)$", "", name)
    group = zlib.crc32(song.encode()) % GROUP_COUNT if group is None else group
    part = PART_OF_GUITAR[name[:2]] if track_id in load_licks() else {"part": "train"}
    return {"subset": subset, "song": song, "group": f"{group:02}", **part}


def find_items(files: Files, audio: str) -> Iterator[Item]:
    """Pair by stem, since `audioFileName` is unreliable, or else with an unmatched recording that is a prefix."""
    from guitarbench.formats.recording import AUDIO_SUFFIXES

    labels = match_files(files, rf"{DIRECTORY_PATTERN}/annotation/([^/]+)\.xml", r"\1/\2")
    recordings: Files = {}
    for suffix in () if audio == "none" else AUDIO_SUFFIXES:
        recordings = {**match_files(files, rf"{DIRECTORY_PATTERN}/audio/([^/]+)\{suffix}", r"\1/\2"), **recordings}
    unmatched = recordings.keys() - labels.keys()
    for key, file in labels.items():
        prefix = max(filter(key.startswith, unmatched), default="")
        yield Item(re.sub(r"[\s/]+", "_", key), file, recordings.get(key) or recordings.get(prefix))


def read_labels(track_id: str, content: bytes | bytearray, location: str) -> Labels:
    """Trust the string and fret. The pitch is the sounding pitch for a harmonic, and is occasionally wrong."""
    import numpy as np

    from guitarbench.music.fretboard import parse_tuning
    from guitarbench.music.notes import Notes, Technique
    from guitarbench.music.track import Track
    from guitarbench.progress import logger

    try:
        root = ElementTree.fromstring(bytes(content))
        if root.find("transcription") is None:
            raise ValueError("it has no <transcription>")
        tuning = parse_tuning((root.findtext("globalParameter/instrumentTuning") or "").strip() or "standard")
        events = root.findall("transcription/event")
        rows = [_parse_event(number, event) for number, event in enumerate(events, 1)]
        onset, offset, string, fret, pitch = np.reshape(rows, (-1, len(EVENT_FIELDS))).T
        flags = [sum(Technique[name] for name in _list_techniques(event)) for event in events]
        notes = Notes(onset, offset, string - 1, fret, technique=np.array(flags, np.uint16))
        if error_message := notes.find_first_error(len(tuning)):
            raise ValueError(error_message)
        intervals = pitch - tuning.get_pitch(notes.string, notes.fret)
        is_plain = ~notes.has(Technique.HARMONIC | Technique.DEAD)
        if (mismatch_count := int(np.count_nonzero(intervals[is_plain]))) > max(2, is_plain.sum() / 2):
            raise ValueError(f"the pitches of {mismatch_count} notes are not those of their strings and frets")
        if (is_harmonic := notes.has(Technique.HARMONIC)).any():
            notes = replace(notes, harmonic_interval=is_harmonic * intervals)
    except (ElementTree.ParseError, ValueError, LookupError, GuitarbenchError) as error:
        raise GuitarbenchError(f"{location} cannot be read: {str(error).rstrip('.')}. Fix or replace it.") from error
    if mismatch_count:
        logger.info(
            f"{location}: ignored the pitch of {format_count(mismatch_count, 'note')}, which contradicts the fret."
        )
    return Track(track_id, float(load_licks().get(track_id, {}).get("duration", 0)), notes.sort_rows(), tuning=tuning)


def _list_techniques(event: ElementTree.Element) -> list[str]:
    return [codes[code] for tag, codes in TECHNIQUE_CODES.items() if (code := event.findtext(tag, "").strip()) in codes]


def _parse_event(number: int, event: ElementTree.Element) -> list[float]:
    try:
        return [float(event.findtext(name) or "") for name in EVENT_FIELDS]
    except ValueError as error:
        raise ValueError(f"event {number} needs a number for each of {', '.join(EVENT_FIELDS)}") from error


DATASET = PublicSet(
    corpus="idmt",
    title="IDMT-SMT-Guitar",
    description="IDMT-SMT-Guitar, parts 1 to 3 (CC BY-NC-ND 4.0).",
    licence="CC BY-NC-ND 4.0",
    bibtex=BIBTEX,
    zenodo=7544110,
    downloads=DOWNLOADS,
    release="7544110",
    label_version=3,
    label_suffix=".xml",
    layout="IDMT-SMT-GUITAR_V2.zip or its directories dataset1 to dataset3",
    audio=("electric",),
    split="licks",
    other_splits=("licks-dev",),
    techniques=("palm_mute", "bend", "slide", "vibrato", "harmonic", "dead"),
    get_track_ids=load_licks,
    has_all_ids=False,
    get_checksums=lambda track_id: load_licks().get(track_id, {}),
    caveat="It is not for commercial use, and the prepared copy must not be redistributed.",
    get_attributes=get_attributes,
    find_items=find_items,
    read_labels=read_labels,
)
