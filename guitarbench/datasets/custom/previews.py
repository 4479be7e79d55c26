"""Audio and image previews, for checking a track's labels."""

import io
import wave
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from guitarbench.features.blocks import BlockReader
from guitarbench.features.cqt import compute_cqt
from guitarbench.features.waveform import correct_polarity, resample_blocks
from guitarbench.files import open_atomic, write_bytes
from guitarbench.music.columns import Array
from guitarbench.music.frames import HOP_LENGTH, SAMPLE_RATE
from guitarbench.music.fretboard import midi_to_hz
from guitarbench.music.track import Track
from guitarbench.synthesis.synthesizer import synthesize

MIN_PITCH, OCTAVE_COUNT, PIXELS_PER_SEMITONE = 35, 5, 4
STRIP_FRAMES, PIXELS_PER_FRAME, MARGIN = 861, 2, 18  # A strip is 20 s.
MAX_PREVIEW_SECONDS = 1800
SEGMENT_SECONDS, TAIL_SECONDS = 240, 10
GREY_COUNT = 32
# After the greys come white, black, and Okabe and Ito's blue and vermilion, which colour-blind readers can distinguish.
WHITE, BLACK, DETECTED_COLOR, UNDETECTED_COLOR = range(GREY_COUNT, GREY_COUNT + 4)
PALETTE = [*np.repeat(255 - 7 * np.arange(GREY_COUNT), 3).tolist(), 255, 255, 255, 0, 0, 0, 0, 114, 178, 213, 94, 0]


def write_previews(directory: Path, track: Track, read: BlockReader, is_detected: Array, caption: str) -> None:
    """Write `<track>.wav`, the recording with the synthesized labels panned right, and `<track>.png`."""
    is_shown = track.notes.onset < MAX_PREVIEW_SECONDS
    track = replace(track, notes=track.notes[is_shown], duration=min(track.duration, MAX_PREVIEW_SECONDS))
    waveform, start = np.zeros(max(1, round(track.duration * SAMPLE_RATE)), np.float32), 0
    for block in resample_blocks(correct_polarity(read)(), SAMPLE_RATE, 1):
        waveform[start : start + len(block)] = block[: len(waveform) - start]
        if (start := start + len(block)) >= len(waveform):
            break
    waveform /= max(waveform.max(), -waveform.min()) or 1
    write_bytes(directory / f"{track.id}.png", _draw_preview(track, waveform, is_detected[is_shown], caption))
    with (
        open_atomic(directory / f"{track.id}.wav") as file,
        wave.open(file, "wb") as output,
    ):
        output.setparams((2, 2, SAMPLE_RATE, len(waveform), "NONE", ""))
        for start, labels in _iter_label_audio(track, len(waveform)):
            recorded = waveform[start : start + len(labels)]
            stereo = np.column_stack([labels * gain + recorded * (0.9 - gain) for gain in (0.15, 0.6)])
            output.writeframes((stereo * 30_000).astype(np.int16).tobytes())


def _iter_label_audio(track: Track, sample_count: int) -> Iterator[tuple[int, Array]]:
    """Yield the first sample and the synthesized notes of each segment, with the notes that ring on from the last."""
    notes, tail, length = track.notes, np.zeros(0, np.float32), SEGMENT_SECONDS * SAMPLE_RATE
    for start in range(0, sample_count, length):
        seconds = start // SAMPLE_RATE
        segment = notes[notes.onset // SEGMENT_SECONDS == start // length]
        segment = replace(segment, onset=segment.onset - seconds, offset=segment.offset - seconds)
        duration = min(SEGMENT_SECONDS + TAIL_SECONDS, (sample_count - start) / SAMPLE_RATE)
        labels = np.zeros(round(duration * SAMPLE_RATE), np.float32)
        if len(segment):  # The synthesizer normalizes its output, so it would amplify silence.
            labels = synthesize(segment, duration, tuning=track.tuning)
        labels[: len(tail)] += tail
        yield start, np.clip(labels[:length], -1, 1)
        tail = labels[length:]


def _draw_preview(track: Track, waveform: Array, is_detected: Array, caption: str) -> bytes:
    from PIL import Image, ImageDraw, ImageFont

    min_pitch = min(MIN_PITCH, min(track.tuning.strings) - 2)  # Lower for a bass or a seventh string.
    lowest_hz = float(midi_to_hz(np.array(min_pitch)))
    magnitude = compute_cqt(waveform, lowest_hz=lowest_hz, octaves=OCTAVE_COUNT, bins_per_octave=24)
    decades = np.log10(magnitude / (magnitude.max() or 1) + 1e-9)
    levels = ((GREY_COUNT - 1) * np.clip(1 + decades / 2, 0, 1)).astype(np.uint8)
    strip_count, strip_height = -(-len(levels) // STRIP_FRAMES), 12 * OCTAVE_COUNT * PIXELS_PER_SEMITONE
    pixels = np.full((MARGIN + strip_count * (strip_height + MARGIN), STRIP_FRAMES * PIXELS_PER_FRAME), WHITE, np.uint8)
    for strip in range(strip_count):
        part = levels[strip * STRIP_FRAMES :][:STRIP_FRAMES].T[::-1]
        part = part.repeat(PIXELS_PER_SEMITONE // 2, 0).repeat(PIXELS_PER_FRAME, 1)
        pixels[MARGIN + strip * (strip_height + MARGIN) :][:strip_height, : part.shape[1]] = part
    image = Image.fromarray(pixels)
    image.putpalette(PALETTE)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default_imagefont()

    def get_pixel(seconds: float) -> tuple[int, int]:
        """Return the column of `seconds`, and the bottom row of its strip."""
        strip, x = divmod(round(seconds * SAMPLE_RATE / HOP_LENGTH * PIXELS_PER_FRAME), pixels.shape[1])
        return x, (strip + 1) * (strip_height + MARGIN)

    legend = "Blue notes are clear in the recording, orange ones faint or absent. Numbers: frets. Tall ticks: bars."
    draw.text((4, 3), f"{caption}.  {legend}".encode("latin-1", "replace").decode("latin-1"), BLACK, font)
    for second in range(0, int(track.duration) + 1, 2):
        x, bottom = get_pixel(second)
        draw.text((x + 2, bottom + 4), "{}:{:02}".format(*divmod(second, 60)), BLACK, font)
    for time, position in zip(track.beats.time, track.beats.position, strict=True) if track.beats else ():
        x, bottom = get_pixel(time)
        draw.line((x, bottom - (14 if position == 1 else 4), x, bottom), BLACK)
    notes = track.notes
    columns = notes.onset, notes.offset, track.tuning.get_pitch(notes.string, notes.fret), notes.fret, is_detected
    for onset, offset, pitch, fret, is_note_detected in zip(*(column.tolist() for column in columns), strict=True):
        (x, bottom), length = get_pixel(onset), (offset - onset) * SAMPLE_RATE / HOP_LENGTH * PIXELS_PER_FRAME
        y = bottom - 1 - (pitch - min_pitch) * PIXELS_PER_SEMITONE
        colour = DETECTED_COLOR if is_note_detected else UNDETECTED_COLOR
        draw.rectangle((x, y - 3, x + max(2, length), y + 3), outline=colour)
        draw.text((x + 1, y - 14), str(fret), colour, font)
    image.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()
