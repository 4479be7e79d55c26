"""Rendering notes as audio, on a random guitar."""

from pathlib import Path

import numpy as np

from guitarbench.errors import get_option
from guitarbench.files import PathLike
from guitarbench.music.columns import Array
from guitarbench.music.frames import SAMPLE_RATE
from guitarbench.music.fretboard import STANDARD_TUNING, Tuning
from guitarbench.music.notes import Contours, Notes, Technique
from guitarbench.synthesis.filters import draw_log_uniform
from guitarbench.synthesis.guitar import KIND_PROBABILITIES, Guitar
from guitarbench.synthesis.plucks import CURVE_STEP, plan_plucks
from guitarbench.synthesis.room import BODY_MODES_HZ, add_noise_floor, simulate_instrument
from guitarbench.synthesis.samples import SampleLibrary, open_library
from guitarbench.synthesis.strings import draw_noise_burst, render_pluck

GUITAR_KINDS = (*KIND_PROBABILITIES, "any")


def synthesize(
    notes: Notes,
    duration: float,
    *,
    tuning: Tuning = STANDARD_TUNING,
    seed: int = 0,
    roughness: float = 0,
    contours: Contours | None = None,
    stiffness: Array | None = None,
    guitar: str = "steel",
    samples: SampleLibrary | PathLike | None = None,
) -> Array:
    """Render notes as audio, on a random guitar in a random room.

    Parameters
    ----------
    notes : Notes
        The notes, with frets counted in `tuning`. Bends, slides, vibrato, harmonics, palm mutes, dead notes and
        hammer-ons are rendered, with random depth and timing.
    duration : float
        Audio duration in seconds.
    tuning : Tuning, default standard tuning
        The open strings and the capo.
    seed : int, default 0
        Selects the guitar, the performance, the amplifier and the room. Equal seeds give equal audio.
    roughness : float, default 0
        0 is clean and even. 1 is as uneven as real playing, and adds unlabelled noises.
    contours : Contours, optional
        Measured pitch curves that the notes follow.
    stiffness : np.ndarray, shape (n_strings,), optional
        The inharmonicity coefficient B of each open string; NaN for a random one.
    guitar : {"steel", "electric", "nylon", "any"}, default "steel"
        The kind of guitar. An electric guitar is recorded directly or through an amplifier.
    samples : path, optional
        A directory of recorded notes and impulse responses, to use beside the physical model. See docs/synthesis.md.

    Returns
    -------
    waveform : np.ndarray, shape (n_samples,)
        float32 at 22,050 Hz, with a peak near 0.8.

    Raises
    ------
    GuitarbenchError
        If `guitar` is unknown, or `samples` has no valid `index.csv`.

    Examples
    --------
    >>> import guitarbench as gb
    >>> notes = gb.Notes(onset=[0.1], offset=[0.4], string=[0], fret=[5])
    >>> gb.synthesize(notes, 0.5, seed=1).shape
    (11025,)
    """
    get_option(dict.fromkeys(GUITAR_KINDS), guitar, "guitar")
    library = (
        samples if samples is None or isinstance(samples, SampleLibrary) else open_library(Path(samples).resolve())
    )
    random = np.random.default_rng(seed)
    instrument = Guitar.draw(random, guitar, len(tuning), roughness, stiffness, library)
    signal = np.zeros(round(duration * SAMPLE_RATE), np.float32)

    def add_waveform(onset: float, waveform: Array) -> None:
        start = round(onset * SAMPLE_RATE)
        waveform = waveform[max(0, -start) : max(0, len(signal) - start)]
        signal[max(0, start) :][: len(waveform)] += waveform

    times = np.arange(int(0.2 * SAMPLE_RATE)) / SAMPLE_RATE
    thump = random.uniform(0.01, 0.1) * sum(
        np.sin(2 * np.pi * hz * random.uniform(0.9, 1.1) * times) * np.exp(-times / random.uniform(0.01, 0.05))
        for hz in BODY_MODES_HZ
    )
    contact_seconds, noise_hz = 0.05 * roughness * random.random(), min(instrument.cutoff_hz, 4000)
    for pluck in plan_plucks(notes, tuning, contours, instrument, random):
        if pluck.onset >= duration:
            continue
        is_dead = Technique.DEAD in pluck.technique
        dead = library.draw_waveform("dead", random) if library and is_dead and random.random() < 0.5 else None
        add_waveform(pluck.onset, render_pluck(instrument, pluck, random) if dead is None else dead * pluck.force)
        if Technique.SLIDE in pluck.technique and pluck.curve is not None:
            # The string strikes each fret that the finger crosses.
            level = pluck.force * draw_log_uniform(random, 0.01, 0.2)
            for index in np.flatnonzero(np.abs(np.diff(pluck.curve)) > 0.5).tolist():
                click = draw_noise_burst(random, random.uniform(0.002, 0.012), noise_hz)
                add_waveform(pluck.onset + (index + 1) * CURVE_STEP, click * level)
        if Technique.HAMMER_ON in pluck.technique:
            continue
        # The pick touches the string, and then slips off it.
        level = instrument.pick_noise * pluck.force
        contact = draw_noise_burst(random, 0.003 * (1 + 5 * roughness * random.random()), noise_hz)
        add_waveform(pluck.onset - contact_seconds * random.uniform(0.3, 1), contact * (level * 0.4 * random.random()))
        if not instrument.samples or pluck.partial > 1:
            burst = draw_noise_burst(random, 0.003 * (1 + 4 * roughness * random.random()), noise_hz)
            add_waveform(pluck.onset, burst * level * (1 + 2 * is_dead))
            if instrument.kind != "electric":
                add_waveform(pluck.onset, np.asarray(thump) * (pluck.force * random.uniform(0.3, 1.3)))
    for _ in range(random.poisson(duration * roughness * random.random())):
        noise = library.draw_waveform("noise", random) if library and random.random() < 0.4 else None
        if noise is None:
            noise = draw_noise_burst(random, random.uniform(0.005, 0.04), draw_log_uniform(random, 200, 6000))
            noise = noise[:: random.choice((-1, 1))]
        add_waveform(random.uniform(0, duration), noise * random.lognormal(-4, 0.9))
    signal = simulate_instrument(signal, instrument, random, library)
    return add_noise_floor(signal, random, roughness, has_microphone=instrument.kind != "electric")
