"""Fixtures made by code."""

import hashlib
import io
import json
import zipfile
import zlib
from dataclasses import replace
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import av
import numpy as np
import soundfile

from guitarbench import Notes, PredictionWriter, open_dataset, synthesize
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.public.registry import PUBLIC_SETS
from guitarbench.datasets.writer import open_writer
from guitarbench.formats.wav import Recording
from guitarbench.music.composer import STYLES, compose_track
from guitarbench.music.note_batch import NoteBatch
from guitarbench.scoring.note_matching import count_note_batches

OPEN_PITCHES = np.array([40, 45, 50, 55, 59, 64])
TRACK_IDS = [f"0{player}_{sheet}" for player in range(3) for sheet in ("BN1-129-Eb_comp", "Rock1-90-C#_solo")]


def make_notes(*rows):
    return Notes(*np.array(rows, float).reshape(-1, 4).T)


def make_track(track_id):
    """Four bars, different for each id."""
    seed = zlib.crc32(track_id.encode())
    return compose_track(track_id, STYLES[seed % len(STYLES)], bars=4, seed=seed)


def make_jams_document(track, *, strings=range(6)):
    """A JAMS document in GuitarSet's layout."""

    def annotation(namespace, data, source=""):
        return {"namespace": namespace, "annotation_metadata": {"data_source": str(source)}, "data": data}

    def observation(time, duration, value):
        return {"time": time, "duration": duration, "value": value, "confidence": None}

    annotations = []
    for string, source in enumerate(strings):
        notes = track.notes[track.notes.string == string]
        rows = list(
            zip(notes.onset.tolist(), notes.offset.tolist(), (notes.fret + OPEN_PITCHES[string]).tolist(), strict=True)
        )
        points = [
            (time, {"voiced": True, "index": index, "frequency": 440 * 2 ** ((pitch - 69) / 12)})
            for index, (onset, offset, pitch) in enumerate(rows)
            for time in np.arange(onset, offset, 256 / 44100).tolist()
        ]
        dense = {"time": [index for index, _ in points], "value": [value for _, value in points]}
        annotations.append(annotation("pitch_contour", dense | {"duration": [0.0] * len(points)}, source))
        annotations.append(annotation("note_midi", [observation(a, b - a, p + 0.1) for a, b, p in rows], source))
    beats = [
        observation(time, 0, {"position": index % 4 + 1, "measure": index // 4 + 1, "num_beats": 4, "beat_units": 4})
        for index, time in enumerate(track.beats.time.tolist())
    ]
    annotations += [annotation("beat_position", beats), annotation("tempo", [observation(0, 1, track.tempo)])]
    return {"annotations": annotations, "file_metadata": {"duration": track.duration}}


def encode_wav(samples, rate=22050):
    soundfile.write(file := io.BytesIO(), samples, rate, format="WAV", subtype="PCM_16")
    return file.getvalue()


def write_compressed(path, samples, rate):
    """(samples, channels) as FLAC, MP3, OGG or M4A."""
    if path.suffix != ".m4a":
        return soundfile.write(path, samples, rate)
    layout = "mono" if samples.shape[1] == 1 else "stereo"
    with av.open(str(path), "w") as file:
        stream = file.add_stream("aac", rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T, np.float32), "fltp", layout)
        frame.sample_rate, frame.pts = rate, 0
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            file.mux(packet)
    return None


def make_score_track(seed, *, bars=8, style=None):
    """A composed part whose notes lie on its sixteenths, as a score's do."""
    track = compose_track(f"song{seed}", STYLES[seed % len(STYLES) if style is None else style], bars=bars, seed=seed)
    notes, step = track.notes, 15 / track.tempo
    onset = np.floor(notes.onset / step + 1e-6) * step
    notes = replace(notes, onset=onset, offset=np.maximum(np.round(notes.offset / step) * step, onset + step))
    return replace(
        track, notes=replace(notes, offset=np.minimum(notes.offset, notes.get_next_onsets_on_string())).sort_rows()
    )


def simulate_performance(track, *, lead_seconds=1.5, time_stretch=1.1, tuning=None):
    """The true notes and the audio of a take that starts late, is slower, and drifts."""

    def retime(times):
        return lead_seconds + time_stretch * times + 0.15 * np.sin(times / 2)

    notes = replace(track.notes, onset=retime(track.notes.onset), offset=retime(track.notes.offset))
    return notes, synthesize(notes, notes.offset.max() + 1, tuning=tuning or track.tuning, seed=1)


def sort_by_string(notes):
    """(4, notes), in an order that small changes of time leave alone."""
    return np.array([notes.onset, notes.offset, notes.string, notes.fret])[:, np.lexsort((notes.onset, notes.string))]


def make_release_files(ids=TRACK_IDS):
    """{archive: {member: bytes}} for a small stand-in for GuitarSet."""
    tracks = [make_track(track_id) for track_id in ids]
    return {
        "annotation": {f"{track.id}.jams": json.dumps(make_jams_document(track)).encode() for track in tracks},
        "audio_mono-mic": {
            f"{track.id}_mic.wav": encode_wav(synthesize(track.notes, track.duration)) for track in tracks
        },
    }


def write_release(directory, archives, *, zipped=False):
    directory.mkdir(parents=True, exist_ok=True)
    for stem, members in archives.items():
        if zipped:
            with zipfile.ZipFile(directory / f"{stem}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
                for name, content in members.items():
                    archive.writestr(name, content)
        else:
            (directory / stem).mkdir(exist_ok=True)
            for name, content in members.items():
                (directory / stem / name).write_bytes(content)
    return directory


def format_notes_csv(notes):
    rows = zip(notes.onset.tolist(), notes.offset.tolist(), notes.string.tolist(), notes.fret.tolist(), strict=True)
    return "onset,offset,string,fret\n" + "".join(f"{a},{b},{string},{fret}\n" for a, b, string, fret in rows)


def read_directory_files(directory):
    return {str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}


class DownloadHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = self.path.partition("?")[0]
        server.requests.append((path, self.headers["User-Agent"]))
        if server.failures:
            status, headers = server.failures.pop(0)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            return self.end_headers()
        content = server.files.get(path)
        if content is None:
            return self.send_error(404)
        is_range = server.resumes and "Range" in self.headers
        first, last = self.headers["Range"].removeprefix("bytes=").split("-") if is_range else (0, "")
        start, content = int(first), content[: int(last) + 1 if last else None]
        server.starts.append(start)
        server.sent_bytes += len(content) - start
        self.send_response(206 if is_range else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start : server.break_at])

    def log_message(self, *_):
        pass


def serve_dataset(server, monkeypatch, name, files):
    """Serve `files` in place of the downloads that have their names."""
    server.files |= {f"/{file_name}": content for file_name, content in files.items()}
    downloads = [
        download._replace(size=len(content), md5=hashlib.md5(content).hexdigest())
        for download in PUBLIC_SETS[name].downloads
        if (content := files.get(download.name))
    ]
    monkeypatch.setitem(PUBLIC_SETS, name, replace(PUBLIC_SETS[name], downloads=downloads))


def write_official_dataset(directory, *, ids=None, **metadata):
    ids = ids or [f"p{player}_song{number}" for player in range(3) for number in range(6)]
    catalog = {name: {"player": f"0{index // 6}", "style": "ab"[index % 2]} for index, name in enumerate(ids)}
    with open_writer(
        directory, Manifest("toy", catalog, **{"release": "1", "audio_source": "mic"} | metadata)
    ) as writer:
        for name in ids:
            track = make_track(name)
            recording = Recording(synthesize(track.notes, track.duration)[:, None], 22050)
            writer.add(name, writer.store_labels(track, "a"), writer.store_audio(name, recording, "a"), location=name)
        writer.commit()
    return open_dataset(directory)


def write_noisy_predictions(out, data, *, error_rate=0.2, seed=0, model=None, **options):
    """The truth with a share of its notes lost, and as many moved down a string."""
    options = {"audio_source": "mic"} | options
    writer, random = (
        PredictionWriter(out, model=model or Path(out).name, data=data, **options),
        np.random.default_rng(seed),
    )
    for fold in writer.split.folds:
        for name in fold.test:
            notes = data.track(name).notes
            string = notes.string - ((random.random(len(notes)) < error_rate) & (notes.string > 0))
            notes = replace(notes, string=string, fret=OPEN_PITCHES[notes.string] + notes.fret - OPEN_PITCHES[string])
            writer.write(name, fold.name, notes=notes[random.random(len(notes)) >= error_rate])
    return writer.folder


def count_notes(reference, reference_pitch, estimate, estimate_pitch):
    """As `count_note_batches`, for one track."""
    batches = NoteBatch.from_tracks([reference]), NoteBatch.from_tracks([estimate])
    counts = count_note_batches(batches[0], reference_pitch, batches[1], estimate_pitch)
    return {level: units[0] for level, units in counts.items()}
