"""Decoding lossy audio past invalid packets, so that what follows them keeps its time."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from guitarbench.errors import GuitarbenchError
from guitarbench.progress import logger

if TYPE_CHECKING:
    from av import AudioFrame, AudioStream
    from av.container import InputContainer

MAX_INVALID_PACKETS = 50
# A shorter gap between timestamps is jitter, and a longer one is a corrupt timestamp.
MIN_GAP_SECONDS, MAX_GAP_SECONDS = 0.1, 60
MAX_MISSING_SECONDS = 0.06  # MP3 has no timestamps, so a longer loss cannot be located.
FRAME_SIZE_TOLERANCE = 2  # Bytes. At a constant bit rate, MP3 frames differ by one byte of padding.


def decode_packets(container: "InputContainer", stream: "AudioStream", location: str) -> Iterator["AudioFrame"]:
    """Decode `stream`. In a lossy codec, bytes between frames are skipped, and lost frames become silence."""
    import av

    codec = stream.codec_context
    if not codec.codec.lossy or codec.codec.lossless:
        yield from container.decode(stream)
        return
    sync_word, sample_count, lost_samples, expected_time = b"", 0, 0, None
    invalid_times: list[float] = []
    for packet in container.demux(stream):
        content, junk_size, frames = bytes(packet), 0, []
        packet_seconds = float((packet.duration or 0) * (stream.time_base or 0))
        packet_samples = round(packet_seconds * codec.sample_rate)
        if codec.name.startswith("mp3") and content:
            if b"\xff\xe0" <= content[:2] < b"\xff\xff":
                sync_word = content[:2]
            else:
                # FFmpeg's parser prefixes a frame with any junk before it, and its decoder then rejects both.
                junk_size = content.find(sync_word) if sync_word in content else len(content)
                lost_samples += packet_samples * _count_frames(junk_size, packet_seconds * (codec.bit_rate or 0) / 8)
        elif packet.pts is not None and stream.time_base:
            # The Ogg demuxer drops a corrupt page with no error, and only the timestamps show it.
            packet_time = float(packet.pts * stream.time_base)
            if expected_time is not None and MIN_GAP_SECONDS < (gap := packet_time - expected_time) < MAX_GAP_SECONDS:
                lost_samples += round(gap * codec.sample_rate)
            expected_time = packet_time + packet_seconds if packet_seconds else None
        if not content or junk_size < len(content):
            with suppress(av.FFmpegError):
                frames = codec.decode(av.Packet(content[junk_size:]) if junk_size else packet)
        if not frames:
            # The encoder's delay and padding also give no frames, but have none before or after them.
            lost_samples += packet_samples if sample_count and junk_size < len(content) else 0
            continue
        if junk_size or lost_samples:
            invalid_times.append(sample_count / codec.sample_rate)
        if len(invalid_times) > MAX_INVALID_PACKETS:
            raise GuitarbenchError(
                f"{location} is corrupt: it has over {MAX_INVALID_PACKETS} invalid packets, the first at "
                f"{invalid_times[0]:.2f} s. Export the recording again."
            )
        for frame in [_make_silence(frames[0], lost_samples), *frames] if lost_samples else frames:
            frame.pts, sample_count = None, sample_count + frame.samples
            yield frame
        lost_samples = 0
    missing_seconds = float((stream.duration or 0) * (stream.time_base or 0)) - sample_count / codec.sample_rate
    if sync_word and invalid_times and missing_seconds > MAX_MISSING_SECONDS:
        raise GuitarbenchError(
            f"{location} is corrupt: it has invalid data at {invalid_times[0]:.2f} s and {missing_seconds:.2f} s less "
            "audio than its header gives, so later times are unknown. Export the recording again."
        )
    if lost_samples > MIN_GAP_SECONDS * codec.sample_rate:
        invalid_times.append(sample_count / codec.sample_rate)
    if invalid_times:
        _warn_once(f"{location}: skipped invalid data at {', '.join(f'{time:.2f}' for time in invalid_times)} s.")


def _count_frames(junk_size: int, frame_size: float) -> int:
    """Junk as long as a whole number of frames is those frames, with corrupt headers. Other junk was inserted."""
    frame_count = round(junk_size / frame_size) if frame_size else 0
    return frame_count if abs(junk_size - frame_count * frame_size) < FRAME_SIZE_TOLERANCE else 0


def _make_silence(template: "AudioFrame", sample_count: int) -> "AudioFrame":
    import av

    silence = av.AudioFrame(template.format, template.layout, sample_count)
    silence.sample_rate = template.sample_rate
    for plane in silence.planes:
        plane.update(bytes(plane.buffer_size))
    return silence


@lru_cache(64)
def _warn_once(message: str) -> None:
    """A recording is decoded several times in one command."""
    logger.warning(message)
