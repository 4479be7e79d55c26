"""A dataset of composed and synthesized parts, which needs no download. Each playing style acts as a player."""

from pathlib import Path

from guitarbench.datasets.dataset import Dataset
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.writer import open_writer
from guitarbench.formats.wav import Recording
from guitarbench.music.composer import STYLES, compose_track
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.parallel import map_in_threads
from guitarbench.synthesis.synthesizer import synthesize


def prepare_synthetic(directory: Path, *, tracks_per_style: int, bars: int) -> Dataset:
    """Create the dataset in `directory`. The same arguments always give the same dataset."""
    parts = {
        f"{index:02d}_{style.name}_take{take + 1}": (index, style, take * len(STYLES) + index)
        for index, style in enumerate(STYLES)
        for take in range(tracks_per_style)
    }
    catalog = {name: {"player": f"{index:02d}", "style": style.name} for name, (index, style, _) in parts.items()}
    with open_writer(directory, Manifest("demo", catalog, audio_source="synthesized", synthetic=True)) as writer:

        def store_track(name: str) -> None:
            _, style, seed = parts[name]
            track, source = compose_track(name, style, bars=bars, seed=seed), f"{bars}-{seed}"
            recording = Recording(synthesize(track.notes, track.duration, seed=seed)[:, None], SAMPLE_RATE)
            labels, audio = writer.store_labels(track, source), writer.store_audio(name, recording, source)
            writer.add(name, labels, audio, location=name)

        map_in_threads(store_track, list(parts), "Composing and rendering")
        writer.commit()
    return Dataset(directory)
