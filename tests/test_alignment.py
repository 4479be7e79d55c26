"""Aligning scores to recordings, and diagnosing mismatches."""

import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import soundfile

import guitarbench as gb
from guitarbench.alignment import dtw, templates
from guitarbench.alignment.aligner import align_track
from guitarbench.features import salience
from guitarbench.formats.notes_csv import read_notes_csv
from guitarbench.formats.wav import Recording
from tests.factories import make_notes, make_score_track, simulate_performance, sort_by_string


def align_waveform(track, audio, **options):
    return align_track(track, lambda: [Recording(audio[:, None], 22050)], len(audio) / 22050, **options)


def find_on_time_onsets(estimate, reference):
    """Return a mask of the onsets within 50 ms. The strings and frets must be equal."""
    estimate, reference = sort_by_string(estimate), sort_by_string(reference)
    np.testing.assert_array_equal(estimate[2:], reference[2:])
    return np.abs(estimate[0] - reference[0]) <= 0.05


def insert_repeat(track, first, stop):
    """Bars `first` up to `stop`, counted from 0, are played twice."""
    start, end = np.array([first, stop]) * 240 / track.tempo
    notes = np.array([track.notes.onset, track.notes.offset, track.notes.string, track.notes.fret]).T
    rows = [
        *notes[notes[:, 0] < end - 1e-6],
        *(notes[notes[:, 0] > start - 1e-6] + np.array([1, 1, 0, 0]) * (end - start)),
    ]
    beats = gb.Beats.steady(track.tempo, len(track.beats) // 4 + stop - first)
    return replace(track, notes=make_notes(*rows).sort_rows(), beats=beats, duration=track.duration + end - start)


def concatenate_takes(pieces):
    """Join (score, reference notes, audio) triples into one."""
    scores, references, waveforms = zip(*pieces, strict=True)

    def join_notes(tables, durations):
        starts = np.cumsum([0, *durations])
        columns = [
            [table.onset + start, table.offset + start, table.string, table.fret]
            for table, start in zip(tables, starts, strict=False)
        ]
        return gb.Notes(*np.hstack(columns))

    notes = join_notes([score.notes for score in scores], [score.notes.offset.max() + 1 for score in scores])
    reference = join_notes(references, [len(waveform) / 22050 for waveform in waveforms])
    return gb.Track("medley", notes.offset.max(), notes), reference, np.concatenate(waveforms)


def test_real_recordings_align_and_wrong_songs_are_rejected(shared, tmp_path):
    subprocess.run([sys.executable, shared / "tools" / "make_alignment_cases.py", tmp_path, "--seed", "77"], check=True)
    scores, on_time_masks = list(gb.build_dataset(from_midi=tmp_path / "midi")), []

    def align_case(score, recording_id):
        samples, sample_rate = soundfile.read(tmp_path / "audio" / f"{recording_id}.wav", dtype="int16", always_2d=True)
        return align_track(score, lambda: [Recording(samples, sample_rate)], len(samples) / sample_rate)

    for score in scores:
        result = align_case(score, score.id)
        assert result.error_message is None
        on_time_masks.append(
            find_on_time_onsets(result.track.notes, read_notes_csv(tmp_path / "truth" / f"{score.id}.csv"))
        )
    assert len(scores) == 29
    assert np.concatenate(on_time_masks).mean() >= 0.9
    for score, other in pairwise(scores[:9]):
        assert "wrong song" in align_case(score, other.id).error_message


@pytest.mark.parametrize("seed", range(6))
def test_notes_and_beats_follow_the_recording(seed):
    score = make_score_track(seed)
    reference, audio = simulate_performance(score, lead_seconds=seed, time_stretch=0.8 + 0.1 * seed)
    result = align_waveform(score, audio)
    track = result.track
    assert (result.error_message, track.duration) == (None, len(audio) / 22050)
    assert find_on_time_onsets(track.notes, reference).mean() > 0.95
    assert (track.notes.offset <= track.notes.get_next_onsets_on_string()).all()
    assert (gb.track_tensors(track)["note_tab"] == gb.track_tensors(score)["note_tab"]).mean() > 0.98


def test_take_longer_than_beam_aligns(monkeypatch):
    monkeypatch.setattr(dtw, "BEAM_ROWS", 600)
    reference, audio = simulate_performance(score := make_score_track(2, bars=48))
    assert find_on_time_onsets(align_waveform(score, audio).track.notes, reference).mean() > 0.95


def test_twenty_minute_take_does_not_drift(monkeypatch):
    """Five different takes recur in random order, which needs less synthesis. It also covers float16 salience."""
    monkeypatch.setattr(salience, "MAX_FULL_PRECISION_SECONDS", 600)
    pieces = [
        (score := make_score_track(seed, bars=12), *simulate_performance(score, lead_seconds=0.2))
        for seed in (2, 3, 4, 8, 9)
    ]
    order = np.random.default_rng(0).integers(len(pieces), size=44)
    score, reference, audio = concatenate_takes([pieces[index] for index in order])
    result = align_waveform(score, audio)
    assert (len(audio) > 20 * 60 * 22050, result.error_message) == (True, None)
    assert find_on_time_onsets(result.track.notes, reference).mean() > 0.95


def test_medley_with_tempo_leaps_and_faded_notes_is_accepted_unless_bars_are_skipped():
    pieces, separate_masks = [], []
    for seed, time_stretch in ((2, 0.75), (3, 1.3), (4, 0.8)):
        score = make_score_track(seed, bars=6)
        reference, audio = simulate_performance(score, time_stretch=time_stretch)
        separate_masks.append(find_on_time_onsets(align_waveform(score, audio).track.notes, reference))
        # The score holds its last note for far longer than the note is audible.
        is_last = score.notes.onset == score.notes.onset.max()
        pieces.append(
            (replace(score, notes=replace(score.notes, offset=score.notes.offset + 8 * is_last)), reference, audio)
        )
    score, reference, audio = concatenate_takes(pieces)
    result = align_waveform(score, audio)
    assert result.error_message is None
    assert find_on_time_onsets(result.track.notes, reference).mean() > np.concatenate(separate_masks).mean() - 0.02
    pieces[1] = (insert_repeat(pieces[1][0], 1, 4), *pieces[1][1:])
    assert "skipped repeat" in align_waveform(concatenate_takes(pieces)[0], audio).error_message


def test_result_is_independent_of_block_sizes(monkeypatch):
    audio = simulate_performance(score := make_score_track(2))[1]
    expected = align_waveform(score, audio)
    monkeypatch.setattr(salience, "FRAMES_PER_CHUNK", 77)
    monkeypatch.setattr(templates, "ROWS_PER_BLOCK", 50)
    monkeypatch.setattr(dtw, "MAX_BUFFERED_BYTES", 1)
    blocks = [Recording(block[:, None], 22050) for block in np.array_split(audio, 13)]
    actual = align_track(score, lambda: blocks, len(audio) / 22050)
    np.testing.assert_array_equal(actual.track.notes.onset, expected.track.notes.onset)
    assert actual.confidence == expected.confidence


@pytest.mark.parametrize(("rest", "pause"), [(0, 15), (40, 0), (40, 45)])
def test_pause_or_shortened_rest_is_accepted(rest, pause):
    def insert_gap(seconds):
        track = make_score_track(2)
        delay = seconds * (track.notes.onset > track.duration / 2 - 0.01)
        return replace(
            track, notes=replace(track.notes, onset=track.notes.onset + delay, offset=track.notes.offset + delay)
        )

    reference, audio = simulate_performance(insert_gap(pause))
    result = align_waveform(insert_gap(rest), audio)
    assert result.error_message is None
    assert find_on_time_onsets(result.track.notes, reference).mean() > 0.95


def test_single_short_note_aligns():
    score = gb.Track("a", 0.1, make_notes((0, 0.1, 2, 5)))
    reference, audio = simulate_performance(score)
    result = align_waveform(score, audio)
    assert (result.error_message, find_on_time_onsets(result.track.notes, reference).all()) == (None, True)


@pytest.mark.parametrize(
    ("written", "played", "tuning", "expected_message"),
    [
        (make_score_track(2), make_score_track(8), None, "wrong song"),
        (make_score_track(2), make_score_track(2), gb.Tuning(capo=3), "sounds 3 semitones higher"),
        (
            make_score_track(3),
            make_score_track(3),
            gb.Tuning((38, 45, 50, 55, 59, 64)),
            "string 0 sounds 2 semitones lower",
        ),
        (make_score_track(2), make_score_track(2), gb.Tuning(capo=12), "sounds 12 semitones higher"),
        (insert_repeat(make_score_track(2), 2, 5), make_score_track(2), None, "skipped repeat"),
        (make_score_track(2), insert_repeat(make_score_track(2), 2, 5), None, "added repeat"),
        (insert_repeat(make_score_track(2, bars=80), 0, 70), make_score_track(2, bars=80), None, "skipped repeat"),
        (make_score_track(2, bars=4), make_score_track(2, bars=10), None, "notes that are not in the score"),
    ],
)
def test_mismatch_is_diagnosed(written, played, tuning, expected_message):
    assert expected_message in align_waveform(written, simulate_performance(played, tuning=tuning)[1]).error_message


def test_count_in_is_only_a_warning():
    beep = np.sin(2 * np.pi * 880 * np.arange(11025) / 22050) * np.exp(-np.arange(11025) / 440) * 0.4
    result = align_waveform(
        make_score_track(2),
        np.concatenate([np.tile(beep, 10), simulate_performance(make_score_track(2))[1]], dtype=np.float32),
    )
    assert (result.error_message, len(result.warnings)) == (None, 1)


def test_silent_recording_is_rejected():
    assert "silent" in align_waveform(make_score_track(2), np.zeros(50_000, np.float32)).error_message


def test_methods_none_and_shift_apply_a_constant_offset():
    score = make_score_track(2)
    audio = np.concatenate([np.zeros(44100, np.float32), gb.synthesize(score.notes, score.duration)])
    for options in ({"method": "shift"}, {"method": "none", "offset": 2}):
        result = align_waveform(score, audio, **options)
        delays = result.track.notes.onset - score.notes.onset
        assert (result.error_message, np.ptp(delays), delays[0]) == (None, pytest.approx(0), pytest.approx(2, abs=0.02))
    assert "median difference is +2.0" in align_waveform(score, audio, method="none", offset=-0.02).error_message
