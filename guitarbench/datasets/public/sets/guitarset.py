"""GuitarSet 1.1.0 (Xi, Bittner, Pauwels, Ye and Bello, ISMIR 2018; CC BY 4.0)."""

import csv
from dataclasses import replace
from functools import cache
from pathlib import Path

from guitarbench.datasets.public.definition import Download, Files, Item, Labels, PublicSet, pair_files
from guitarbench.errors import GuitarbenchError, format_list

BIBTEX = r"""@inproceedings{xi2018guitarset,
  author = {Xi, Qingyang and Bittner, Rachel M. and Pauwels, Johan and Ye, Xuzhou and Bello, Juan P.},
  title = {{GuitarSet}: A Dataset for Guitar Transcription},
  booktitle = {Proceedings of the 19th International Society for Music Information Retrieval Conference (ISMIR)},
  pages = {453--460},
  year = {2018},
  url = {https://archives.ismir.net/ismir2018/paper/000188.pdf},
  note = {Dataset: doi:10.5281/\allowbreak{}zenodo.3371780}
}"""
DOWNLOADS = (
    Download("annotation.zip", 39_132_574, "b39b78e63d3446f2e54ddb7a54df9b10", "annotation"),
    Download("audio_mono-mic.zip", 656_927_981, "275966d6610ac34999b58426beb119c3", "mic"),
    Download("audio_mono-pickup_mix.zip", 683_145_360, "aecce79f425a44e2055e46f680e10f6a", "mix"),
    Download("audio_hex-pickup_original.zip", 3_210_735_945, "f9911bf217cb40e9e68edf3726ef86cc", "hex"),
    Download("audio_hex-pickup_debleeded.zip", 3_607_349_578, "c31d97279464c9a67e640cb9061fb0c6", "hex-debleeded"),
)
AUDIO_TAGS = {"mic": "_mic", "mix": "_mix", "hex": "_hex", "hex-debleeded": "_hex_cln"}
SUFFIXES = {"annotation": ".jams"} | {audio: f"{tag}.wav" for audio, tag in AUDIO_TAGS.items()}
MAX_DURATION_SECONDS = 600  # The longest track lasts 46.

# Errors reported to GuitarSet's authors. Each shift has the first onset of the erroneous annotation, so that a
# copy that is already corrected is not shifted twice.
SHIFTS = {"04_BN3-154-E_comp": (-0.409, 0.409205), "04_Jazz1-200-B_comp": (-0.309, 0.307272)}
SPURIOUS_NOTES = {"02_Funk2-119-G_comp": ((1, 10.860547),)}


@cache
def load_checksums() -> dict[str, dict[str, str]]:
    """The MD5 of each track's member of each archive, and the size and CRC-32 of most annotations."""
    with Path(__file__).with_name("guitarset_md5.csv").open(encoding="utf-8") as file:
        return {row.pop("track"): row for row in csv.DictReader(file)}


def get_attributes(track_id: str, audio: str = "mic") -> dict[str, str]:
    """Parse an id such as `00_BN1-129-Eb_comp`."""
    player, sheet, mode = track_id.split("_")
    style = sheet.split("-")[0]
    return {"player": player, "style": style[:-1], "progression": style[-1], "sheet": sheet, "mode": mode}


def find_items(files: Files, audio: str) -> list[Item]:
    """Pair files by name. An unpacked file comes after the zips in `files`, so it takes precedence."""
    from guitarbench.progress import logger

    labels, recordings = (
        {file.name.removesuffix(suffix): file for file in files.values() if suffix and file.name.endswith(suffix)}
        for suffix in (SUFFIXES["annotation"], SUFFIXES.get(audio, ""))
    )
    if unknown := [file for key, file in [*labels.items(), *recordings.items()] if key not in load_checksums()]:
        logger.warning(f"Skipped, because GuitarSet has no such track: {format_list(unknown)}.")
    return pair_files(labels, recordings, load_checksums())


def read_labels(track_id: str, content: bytes | bytearray, location: str) -> Labels:
    from guitarbench.formats.jams import parse_jams
    from guitarbench.music.track import Errata

    track = parse_jams(content, track_id=track_id, location=location)
    if not 0 < track.duration <= MAX_DURATION_SECONDS:
        raise GuitarbenchError(
            f"{location}: its duration is {track.duration:g} s, not between 0 and {MAX_DURATION_SECONDS}. "
            f"Use the file from release {DATASET.release}."
        )
    shift, first_onset = SHIFTS.get(track_id, (0.0, 0.0))
    is_shifted = len(track.notes) and abs(track.notes.onset[0] - first_onset) < 1e-3
    return replace(track, errata=Errata(shift if is_shifted else 0.0, SPURIOUS_NOTES.get(track_id, ())))


DATASET = PublicSet(
    corpus="guitarset",
    title="GuitarSet",
    description="GuitarSet 1.1.0 (Xi et al., ISMIR 2018; CC BY 4.0).",
    licence="CC BY 4.0",
    bibtex=BIBTEX,
    release="1.1.0",
    zenodo=3371780,
    downloads=DOWNLOADS,
    mirdata_name="guitarset",
    layout="annotation.zip and an audio archive such as audio_mono-mic.zip, packed or unpacked",
    source_patterns={
        contents: (name.replace(".zip", "*.zip"), name.removesuffix(".zip"), f"[!.]*{SUFFIXES[contents]}")
        for name, _, _, contents in DOWNLOADS
    },
    audio=tuple(AUDIO_TAGS),
    split="players",
    other_splits=("players-4-1-1", "cross-player", "unseen", "random-42"),
    get_track_ids=load_checksums,
    get_checksums=lambda track_id: load_checksums()[track_id],
    get_attributes=get_attributes,
    find_items=find_items,
    read_labels=read_labels,
)
