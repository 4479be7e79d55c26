"""Recordings and text files that were misread or refused: bad packets, antiphase channels, hum and encodings."""

import json
import shutil
import struct
from pathlib import Path

import av
import numpy as np
import pytest

import guitarbench as gb
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.writer import open_writer
from guitarbench.features import salience
from guitarbench.features.audio_statistics import compute_audio_statistics
from guitarbench.features.hum import detect_hum, remove_hum
from guitarbench.features.registry import compute_features
from guitarbench.features.streaming import iter_feature_blocks
from guitarbench.features.waveform import (
    correct_polarity,
    find_channel_signs,
    measure_peak_and_duration,
    recording_to_waveform,
)
from guitarbench.formats.beats_csv import read_beats_csv
from guitarbench.formats.jams import parse_jams
from guitarbench.formats.notes_csv import read_notes_csv
from guitarbench.formats.recording import read_recording
from guitarbench.formats.sheet import read_sheet
from guitarbench.formats.split_file import read_split_file
from guitarbench.formats.stored_array import write_array
from guitarbench.formats.wav import Recording, parse_wav
from tests.factories import OPEN_PITCHES, encode_wav, make_jams_document, make_notes, make_track, write_compressed

SAMPLE_RATE = 22050
# G2, B2, A#2, D3, F#3 and G3: each lies within 5 Hz of a harmonic of 50 or 60 Hz.
POSITIONS = ((0, 3), (1, 2), (1, 1), (2, 0), (2, 4), (3, 0))
NOTES = make_notes(*((0.3 + 0.7 * index, 0.9 + 0.7 * index, *position) for index, position in enumerate(POSITIONS)))


@pytest.fixture(scope="module")
def riff():
    signal = gb.synthesize(NOTES, 5, seed=1)
    return signal * (0.4 / np.abs(signal).max())


def read_in_blocks(samples):
    samples = samples.reshape(len(samples), -1)
    return lambda: (Recording(block, SAMPLE_RATE) for block in np.array_split(samples, 7))


def transcribe_samples(samples):
    Path("take.wav").write_bytes(encode_wav(samples))
    return gb.transcribe("take.wav")[0].track.notes


def assert_same_notes(actual, expected):
    assert (OPEN_PITCHES[actual.string] + actual.fret).tolist() == (
        OPEN_PITCHES[expected.string] + expected.fret
    ).tolist()
    np.testing.assert_allclose(actual.onset, expected.onset, atol=0.08)


def compute_error_db(actual, expected):
    return 10 * np.log10(np.sum((actual - expected) ** 2) / np.sum(expected**2) + 1e-20)


@pytest.mark.parametrize(
    ("kind", "command"),
    [
        ("antiphase-stereo", "transcribe riff.wav --format csv"),
        ("mp3-invalid-packet", "transcribe middle/riff.mp3 --format csv"),
        ("mp3-invalid-packet", "transcribe tail/riff.mp3 --format csv"),
        ("mp3-invalid-packet", "build-dataset --from-gp riff.gp5 --audio middle"),
        ("mp3-invalid-packet", "build-dataset --from-gp riff.gp5 --audio tail"),
    ],
)
def test_reported_recording_gives_expected_notes(shared, cli, kind, command):
    shutil.copytree(shared / "reported" / kind, ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
    Path().chmod(0o700)
    if command.startswith("transcribe"):
        cli(*command.split(), "--out", "notes")
    else:
        cli(*command.split(), "--out", "./dataset")
        cli("export", "./dataset", "--format", "csv", "--out", "notes")
    assert_same_notes(read_notes_csv(Path("notes/riff.csv")), read_notes_csv(Path("expected.csv")))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-bom", "cp1252"])
def test_reported_sheet_keeps_accent_or_is_refused(shared, cli, encoding):
    directory = shared / "reported" / "sheet-encodings"
    args = "--from-gp", directory / "scores", "--sheet", directory / f"{encoding}.csv", "--out", "./dataset"
    result = cli("build-dataset", *args, ok=encoding != "cp1252")
    if encoding == "cp1252":
        assert "cp1252.csv" in result.stderr
        assert "UTF-8" in result.stderr
    else:
        assert "José" in cli("splits", "--data", "./dataset", "--split", "player").stdout


def write_constant_rate_audio(path, signal):
    """Encode `signal`, and return the byte range of each packet."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libmp3lame" if path.suffix == ".mp3" else "aac", SAMPLE_RATE, layout="mono")
        stream.codec_context.bit_rate = 64_000
        frame = av.AudioFrame.from_ndarray(signal[None].astype(np.float32), "fltp", "mono")
        frame.sample_rate, frame.pts = SAMPLE_RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(str(path)) as container:
        return [(packet.pos, packet.pos + packet.size) for packet in container.demux() if packet.size]


JUNK = bytes(np.random.default_rng(0).integers(1, 255, 300, np.uint8))
CORRUPTIONS = {
    "inserted junk": lambda content, start, stop: content[:start] + JUNK + content[start:],
    "inserted zeros": lambda content, start, stop: content[:start] + bytes(300) + content[start:],
    "trailing junk": lambda content, start, stop: content + JUNK,
    "zeroed header": lambda content, start, stop: content[:start] + bytes(4) + content[start + 4 :],
    "zeroed frame": lambda content, start, stop: content[:start] + bytes(stop - start) + content[stop:],
    "invalid payload": lambda content, start, stop: content[: start + 4] + b"\xfe" * 20 + content[start + 24 :],
    "overwritten frame": lambda content, start, stop: content[:start] + b"\xfe" * (stop - start) + content[stop:],
}


@pytest.mark.parametrize(
    ("suffix", "corruption"), [*((".mp3", name) for name in CORRUPTIONS), (".m4a", "overwritten frame")]
)
def test_audio_after_invalid_packet_keeps_its_time(riff, suffix, corruption):
    packets = write_constant_rate_audio(path := Path(f"take{suffix}"), riff)
    expected = recording_to_waveform(read_recording(path), SAMPLE_RATE)
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes(), *packets[len(packets) // 3]))
    actual = recording_to_waveform(read_recording(path), SAMPLE_RATE)
    for seconds in (0, 3):
        span = slice(seconds * SAMPLE_RATE, (seconds + 1) * SAMPLE_RATE)
        assert compute_error_db(actual[span], expected[span]) < -25


def test_mp3_with_unlocatable_loss_is_refused(riff):
    start, _ = write_constant_rate_audio(path := Path("take.mp3"), riff)[50]
    content = path.read_bytes()
    path.write_bytes(content[:start] + JUNK + content[start + 4000 :])
    with pytest.raises(gb.GuitarbenchError, match=r"take\.mp3 is corrupt: .* later times are unknown"):
        read_recording(path)


def test_audio_after_corrupt_ogg_page_keeps_its_time(riff):
    write_compressed(path := Path("take.ogg"), riff[:, None], SAMPLE_RATE)
    content = path.read_bytes()
    middle = len(content) // 2
    path.write_bytes(content[:middle] + JUNK + content[middle + len(JUNK) :])
    assert read_recording(path).duration == pytest.approx(5, abs=0.03)


@pytest.mark.parametrize("suffix", [".mp3", ".m4a", ".ogg"])
def test_intact_lossy_recording_has_ffmpegs_length_and_no_warning(riff, suffix, caplog):
    write_compressed(path := Path(f"take{suffix}"), riff[:, None], SAMPLE_RATE)
    with av.open(str(path)) as container:
        assert len(read_recording(path).samples) == sum(frame.samples for frame in container.decode())
    assert not caplog.text


def test_invalid_packets_are_reported_once_and_limited(riff, caplog):
    packets = write_constant_rate_audio(path := Path("take.mp3").absolute(), riff)
    content = path.read_bytes()
    path.write_bytes(CORRUPTIONS["inserted junk"](content, *packets[100]))
    read_recording(path), read_recording(path)
    assert caplog.text.count("take.mp3: skipped invalid data at 2.5") == 1
    for packet in packets[:10:-3]:
        content = CORRUPTIONS["inserted junk"](content, *packet)
    path.write_bytes(content)
    with pytest.raises(gb.GuitarbenchError, match=r"take\.mp3 is corrupt: it has over 50 invalid packets"):
        read_recording(path)


@pytest.mark.parametrize(
    ("offset", "field", "error_pattern"),
    [
        (24, struct.pack("<I", 0), "rate of 0 Hz"),
        (24, struct.pack("<I", 1), "rate of 1 Hz"),
        (24, struct.pack("<I", 2_000_000_000), "rate of 2,000,000,000 Hz"),
        (22, struct.pack("<H", 0), "0 channels"),
        (22, struct.pack("<H", 1000), "1,000 channels"),
    ],
)
def test_implausible_wav_header_is_refused(offset, field, error_pattern):
    content = bytearray(encode_wav(np.zeros(4000)))
    content[offset : offset + len(field)] = field
    Path("take.wav").write_bytes(content)
    for read in (lambda: parse_wav(content, location="take.wav"), lambda: read_recording(Path("take.wav"))):
        with pytest.raises(gb.GuitarbenchError, match=rf"take\.wav: .*{error_pattern}"):
            read()


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".aiff"])
def test_transcribe_refuses_sample_rate_of_1_hz(cli, suffix):
    write_compressed(Path(f"take{suffix}"), np.zeros((4000, 1)), 1)
    assert "sample rate of 1 Hz" in cli("transcribe", f"take{suffix}", ok=False).stderr


@pytest.mark.parametrize("gains", [(1, -1), (0.6, -1), (1, -0.4), (1, -1, 0), (1, 1, -1, -1), (1, *[-0.25] * 4)])
def test_cancelling_channels_give_mono_features(riff, gains, monkeypatch):
    samples = riff[:SAMPLE_RATE, None] * np.float32(gains)
    expected = compute_features(Recording(riff[:SAMPLE_RATE, None], SAMPLE_RATE), "cqt")
    read = read_in_blocks(samples)
    streamed = np.concatenate(
        list(iter_feature_blocks(read, "cqt", measure_peak_and_duration(correct_polarity(read)())[0]))
    )
    for features in (streamed, compute_features(Recording(samples, SAMPLE_RATE), "cqt")):
        np.testing.assert_allclose(features, expected, atol=2e-3 * expected.max())
    monkeypatch.setattr("guitarbench.features.waveform.MAX_UNCHUNKED_SAMPLES", 1 << 20)
    long_samples = np.resize(samples, (3 << 19, len(gains)))
    waveform = recording_to_waveform(Recording(long_samples, SAMPLE_RATE), SAMPLE_RATE)[:SAMPLE_RATE]
    np.testing.assert_allclose(waveform, riff[:SAMPLE_RATE] * np.abs(gains).mean(), atol=1e-6)


def test_cancellation_is_found_beside_other_channels_delay_and_offset(riff):
    noise = np.random.default_rng(0).normal(0, riff.std(), len(riff))
    for channels in ([riff, -riff, noise], [riff, -np.roll(riff, 3)], [riff + 0.3, 0.3 - riff]):
        signs = find_channel_signs(read_in_blocks(np.stack(channels, 1).astype(np.float32))())
        assert signs[:2].tolist() == [1, -1]


def test_ordinary_stereo_and_hexaphonic_mixes_are_plain_means(riff):
    strings = np.stack([gb.synthesize(NOTES[NOTES.string == string], 5) for string in range(4)] + [0 * riff] * 2, 1)
    # A hexaphonic pickup's crosstalk may be inverted, and is all that an unplayed string's channel contains.
    crosstalk = np.eye(6) - 0.15 * np.eye(6, k=1) + 0.15 * np.eye(6, k=-1) + 0.1 * np.eye(6, k=2)
    for samples in (riff[:, None] * [1, 0.5], riff[:, None] * [1, 0], strings[:, :2], strings @ crosstalk):
        samples = samples.astype(np.float32)
        mix = np.concatenate([block.samples for block in correct_polarity(read_in_blocks(samples))()])
        np.testing.assert_allclose(mix[:, 0], samples.mean(1), atol=1e-6)
        np.testing.assert_allclose(
            recording_to_waveform(Recording(samples, SAMPLE_RATE), SAMPLE_RATE), samples.mean(1), atol=1e-6
        )


def test_antiphase_recording_is_transcribed(riff):
    assert_same_notes(transcribe_samples(riff[:, None] * [1, -1]), NOTES)


@pytest.mark.parametrize("max_seconds", [120, 1], ids=["whole", "streamed"])
def test_cached_features_of_cancelled_mix_are_not_reused(riff, max_seconds, monkeypatch):
    monkeypatch.setattr("guitarbench.datasets.dataset.MAX_UNCHUNKED_SECONDS", max_seconds)
    recording = Recording(riff[:, None] * np.float32([1, -1]), SAMPLE_RATE)
    with open_writer(Path("data"), Manifest("toy", {"a": {}})) as writer:
        audio = writer.store_audio("a", recording, "source")
        writer.add("a", writer.store_labels(gb.Track("a", 5, NOTES), "source"), audio, location="a")
        writer.commit()
    expected = compute_features(Recording(riff[:, None], SAMPLE_RATE), "cqt")
    shutil.rmtree("data/features")
    write_array(Path(f"data/features/cqt/{audio.name}.npy"), [0 * expected])
    np.testing.assert_allclose(gb.open_dataset("./data").features("a"), expected, atol=2e-3 * expected.max())


def synthesize_hum(sample_count, frequency, harmonics=range(1, 9), peak=0.1):
    """Synthesize hum whose frequency drifts by 0.02 Hz, as that of the mains does."""
    times = np.arange(sample_count) / SAMPLE_RATE
    cycles = frequency * times + 0.12 * np.sin(times / 6)
    hum = sum(np.sin(2 * np.pi * harmonic * cycles + harmonic**2) / harmonic for harmonic in harmonics)
    return (hum * peak / np.abs(hum).max()).astype(np.float32)


HUMS = [(50, range(1, 9)), (60, range(1, 40)), (50.15, (2, 4, 6)), (59.9, (1, 3, 5, 7))]


@pytest.mark.parametrize(("frequency", "harmonics"), HUMS)
def test_hum_alone_gives_no_notes(frequency, harmonics):
    noise = np.random.default_rng(0).normal(0, 1e-4, 3 * SAMPLE_RATE)
    assert len(transcribe_samples(synthesize_hum(len(noise), frequency, harmonics) + noise)) == 0


@pytest.mark.parametrize(("frequency", "harmonics"), HUMS)
def test_guitar_with_hum_gives_clean_notes_and_tuning(riff, frequency, harmonics):
    noisy = riff + synthesize_hum(len(riff), frequency, harmonics, peak=0.3)
    actual, expected = (compute_audio_statistics(read_in_blocks(signal)) for signal in (noisy, riff))
    assert (actual.hum, actual.detuning) == (round(frequency), expected.detuning)
    assert_same_notes(transcribe_samples(noisy), NOTES)


def test_alignment_evidence_ignores_hum(riff):
    signals = riff + synthesize_hum(len(riff), 60, peak=0.3), riff
    duration = len(riff) / SAMPLE_RATE
    actual, expected = (salience.compute_salience(read_in_blocks(signal), duration) for signal in signals)
    assert compute_error_db(actual.activation, expected.activation) < -25


@pytest.mark.parametrize("note_frequency", [98, 100, 116.54, 120, 123.47, 150])
@pytest.mark.parametrize("onset", [0, 1])
def test_long_note_near_hum_harmonic_is_preserved(note_frequency, onset):
    times = np.arange(10 * SAMPLE_RATE) / SAMPLE_RATE - onset
    partials = sum(np.sin(2 * np.pi * harmonic * note_frequency * times) / harmonic for harmonic in range(1, 6))
    # A decay of 3 dB a second is slow for a guitar.
    note = (0.3 * partials * 10 ** (-3 * times / 20) * (times > 0)).astype(np.float32)
    assert detect_hum(read_in_blocks(note)()) is None
    read = read_in_blocks(note + synthesize_hum(len(note), 50 if note_frequency in (98, 100, 150) else 60, peak=0.03))
    actual = np.concatenate([block.samples[:, 0] for block in remove_hum(read)()])
    # A note exactly on a harmonic cannot be separated from hum once it has decayed to the hum's level.
    span = slice((onset + 2) * SAMPLE_RATE if note_frequency in (100, 120, 150) else None)
    assert compute_error_db(actual[span], note[span]) < -15


def test_hum_is_subtracted_across_segments_and_not_from_digital_silence(riff):
    clean = np.concatenate([np.zeros(SAMPLE_RATE, np.float32), *[riff] * 6])
    hum = synthesize_hum(len(clean), 50) * (np.arange(len(clean)) >= SAMPLE_RATE)
    actual = np.concatenate([block.samples[:, 0] for block in remove_hum(read_in_blocks(clean + hum))()])
    assert not actual[: SAMPLE_RATE - 2].any()
    assert compute_error_db(actual - clean + hum, hum) < -30


def test_audio_without_hum_is_unchanged(riff):
    for signal in (riff, riff[:1000], 0 * riff, np.random.default_rng(0).normal(0, 0.1, len(riff)).astype(np.float32)):
        assert remove_hum(read := read_in_blocks(signal)) is read


def test_guitarset_has_no_hum_and_added_hum_is_subtracted(real_guitarset):
    signals = [real_guitarset.waveform(track_id) for track_id in real_guitarset.ids_with_audio[::4]]
    for signal in signals:
        assert detect_hum(read_in_blocks(signal)()) is None
        hum = synthesize_hum(len(signal), 60, peak=0.1 * np.abs(signal).max())
        actual = np.concatenate([block.samples[:, 0] for block in remove_hum(read_in_blocks(signal + hum))()])
        assert compute_error_db(actual - signal + hum, hum) < -15


JAMS_TEXT = json.dumps(make_jams_document(make_track("a")) | {"sandbox": {"player": "José"}}, ensure_ascii=False)
TEXT_READERS = {
    "sheet.csv": ("score,player\r\na,José\r\n", lambda path: read_sheet(path)[0].attributes["player"], "José"),
    "notes.csv": ("onset,offset,string,fret,by\n0,1,2,3,José\n", lambda path: read_notes_csv(path).fret[0], 3),
    "beats.csv": ("time,by\r0,José\r0.5,\r", lambda path: read_beats_csv(path, (4, 4)).time[1], 0.5),
    "split.csv": ("fold,track\nJosé,a\n", lambda path: list(read_split_file(path, ["a"])), ["José"]),
    "split.json": ('{"José": {"test": ["a"]}}', lambda path: list(read_split_file(path, ["a"])), ["José"]),
    "a.jams": (
        JAMS_TEXT,
        lambda path: len(parse_jams(path.read_bytes(), track_id="a", location=str(path)).notes),
        len(make_track("a").notes),
    ),
}


@pytest.mark.parametrize("filename", TEXT_READERS)
def test_text_is_decoded_by_byte_order_mark_or_refused(filename):
    (text, read, expected), path = TEXT_READERS[filename], Path(filename)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le"):
        path.write_bytes(f"\ufeff{text}".encode(encoding))
        assert read(path) == expected
    for encoding, error_pattern in {"cp1252": "0xe9 is not valid UTF-8", "utf-16-le": "UTF-16.*no byte-order"}.items():
        path.write_bytes(text.encode(encoding))
        with pytest.raises(gb.GuitarbenchError, match=f"{filename}.*{error_pattern}"):
            read(path)


def test_sheet_attributes_that_look_equal_are_equal():
    players = ["José Li", "Jose\u0301 Li", "José\u00a0Li", "José  Li"]
    Path("sheet.csv").write_text("```csv\nscore,player\n" + "".join(f"a,{name}\n" for name in players) + "```", "utf-8")
    assert [row.attributes for row in read_sheet(Path("sheet.csv"))] == [{"player": "José Li"}] * 4
