"""From a recording of any length and tuning to notes."""

from typing import Any

from guitarbench.errors import GuitarbenchError
from guitarbench.features.audio_statistics import AudioStatistics
from guitarbench.features.blocks import BlockReader
from guitarbench.features.correction import SILENCE_LEVEL, compute_corrected_features, plan_correction
from guitarbench.inference.backend import load_backend
from guitarbench.inference.restoring import restore_notes
from guitarbench.labels.decoding import frames_to_notes
from guitarbench.labels.rules import FRAMES_PER_SECOND
from guitarbench.music.notes import Notes
from guitarbench.music.track import Track
from guitarbench.parallel import reuse_large_buffers
from guitarbench.runs.run import StoredRun

MIN_NOTE_FRAMES = 2.5  # For a model without onsets, a shorter run of one fret is noise.


class Transcriber:
    """Uses the model of the run's first fold. `decoder_options` go to its `join`."""

    def __init__(self, run: StoredRun, device: str, **decoder_options: Any) -> None:
        reuse_large_buffers()
        self.run, self.decoder_options = run, decoder_options
        self.backend = load_backend(run, next(iter(run.folds)), device)

    def predict_notes(self, read: BlockReader, statistics: AudioStatistics, track: Track) -> Notes:
        """Frets count in `track.tuning`. Only a model that takes segments uses `track.beats`."""
        if statistics.level < SILENCE_LEVEL:
            return track.notes
        correction = plan_correction(statistics, track.tuning, self.run.label_space)
        features = compute_corrected_features(read, self.run.recipe.features, statistics, correction)
        options = self.decoder_options | {"shift": correction.shift}
        prediction = self.backend.predict_track(correction.resample_track(track), features, **options)
        if (notes := prediction.get("notes")) is None:
            if "frame_tab" not in prediction:
                raise GuitarbenchError(
                    f"{self.run.directory} predicts pitches without strings. Choose another `model`."
                )
            notes = frames_to_notes(prediction["frame_tab"], early=0.5)
            notes = notes[notes.offset - notes.onset > MIN_NOTE_FRAMES / FRAMES_PER_SECOND]
        return restore_notes(notes, correction, track, self.run.label_space)
