"""Recognizing a recording by its sound."""

import io
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

import guitarbench as gb
from guitarbench.features.fingerprint import compute_fingerprint, match_fingerprints
from guitarbench.formats.recording import read_recording_blocks
from guitarbench.formats.wav import Recording
from tests.factories import make_score_track, write_compressed

SAMPLE_RATE = 22050


def compute_sample_fingerprint(samples, sample_rate=SAMPLE_RATE, block_count=1):
    blocks = np.array_split(np.asarray(samples, np.float32).reshape(len(samples), -1), block_count)
    return compute_fingerprint(lambda: (Recording(block, sample_rate) for block in blocks))


def find_matches(queries, references):
    return [indexes.tolist() for indexes in match_fingerprints(queries, references)]


def compute_copy_fingerprints(samples, sample_rate):
    fingerprints = [
        compute_sample_fingerprint(np.round(samples * 3000) / 32768, sample_rate),
        compute_sample_fingerprint(np.column_stack([samples, samples]), sample_rate),
        compute_sample_fingerprint(np.column_stack([samples, -samples]), sample_rate, block_count=7),
        compute_sample_fingerprint(np.pad(samples, (12345, 30000)), sample_rate),
        *(compute_sample_fingerprint(soxr.resample(samples, sample_rate, rate), rate) for rate in (8000, 48000)),
    ]
    for path in map(Path, ("copy.mp3", "copy.ogg", "copy.m4a")):
        write_compressed(path, samples[:, None], sample_rate)
        fingerprints.append(compute_fingerprint(lambda path=path: read_recording_blocks(path)))
    return fingerprints


def test_copies_match_and_other_takes_do_not():
    track = make_score_track(1, bars=3)
    delays = np.random.default_rng(0).uniform(0, 0.03, len(track.notes))
    retimed_notes = replace(track.notes, onset=track.notes.onset + delays, offset=track.notes.offset + delays)
    takes = [gb.synthesize(notes, track.duration, seed=seed) for seed, notes in enumerate([track.notes, retimed_notes])]
    copies = compute_copy_fingerprints(takes[0], SAMPLE_RATE)
    assert find_matches(copies, list(map(compute_sample_fingerprint, takes))) == [[0]] * len(copies)


@pytest.mark.parametrize("sample_count", [1, 3000, 100_000])
def test_silence_and_noise_match_nothing(sample_count):
    noises = 1e-4 * np.random.default_rng(0).standard_normal((4, sample_count))
    silence = compute_sample_fingerprint(np.zeros(sample_count))
    assert silence == ""
    fingerprints = [silence, *map(compute_sample_fingerprint, noises)]
    assert find_matches([silence], fingerprints) == [[]]
    assert all(set(indexes) <= {index} for index, indexes in enumerate(find_matches(fingerprints, fingerprints)))


def test_real_takes_match_only_their_own_copies(shared):
    """Each IDMT lick is played on three guitars in three styles; GuitarSet's takes of a piece share a click track."""
    with zipfile.ZipFile(shared / "guitarset" / "audio_mono-mic.zip") as archive:
        files = [io.BytesIO(archive.read(name)) for name in archive.namelist() if "Rock1-130" in name]
    files += sorted((shared / "idmt").glob("*/audio/*_Lick[26]_*"))
    recordings = [soundfile.read(file, dtype="float32") for file in files]
    fingerprints = [compute_sample_fingerprint(*recording) for recording in recordings]
    assert len(fingerprints) > 40
    assert find_matches(fingerprints, fingerprints) == [[index] for index in range(len(fingerprints))]
    for index in (0, len(files) - 1):
        copies = compute_copy_fingerprints(*recordings[index])
        assert find_matches(copies, fingerprints) == [[index]] * len(copies)


def test_takes_of_one_note_differ_but_lossless_copies_match(shared):
    paths = sorted((shared / "samples" / "stratocaster").glob("p7[02]_*"))
    recordings = [soundfile.read(path, dtype="float32")[0] for path in paths]
    copies = [compute_sample_fingerprint(np.column_stack([samples, samples]) / 3) for samples in recordings]
    assert len(paths) > 10
    assert find_matches(copies, list(map(compute_sample_fingerprint, recordings))) == [
        [index] for index in range(len(paths))
    ]
