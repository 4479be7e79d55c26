"""A random guitar and its player."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from guitarbench.music.columns import Array
from guitarbench.music.string_sets import COMMON_DEVIATION, PICKUP_POSITIONS, STRING_SETS, WOUND_DEVIATION
from guitarbench.synthesis.filters import draw_log_uniform
from guitarbench.synthesis.samples import NoteSample, SampleLibrary

KIND_PROBABILITIES = {"electric": 0.55, "steel": 0.33, "nylon": 0.12}
SAMPLED_FRACTION = 0.55
TWO_PICKUP_FRACTION = 0.3
WOUND_G_FRACTION = 0.12  # Of electric guitars.
ROLL_OFF = (1.25, 1.15, 1.05, 1.0, 0.9, 0.85)
# By kind: the decay rate of the fundamental on the lowest and highest string in 1/s, and the range of its rise per Hz.
DECAY_RATES = {"electric": (0.5, 1.2), "steel": (0.9, 1.6), "nylon": (1.2, 2.8)}
TREBLE_DECAY_RANGES = {"electric": (4e-4, 4e-3), "steel": (8e-4, 4e-3), "nylon": (2e-3, 9e-3)}


@dataclass(frozen=True)
class Guitar:
    """Arrays have a value for each string. Positions are fractions of the open string, from the bridge."""

    kind: str
    roughness: float
    samples: list[NoteSample]  # Empty for the physical model.
    is_amplified: bool  # The samples already include an amplifier.
    inharmonicity: Array
    roll_off: Array
    decay_rate: Array
    treble_decay: Array
    detuning: Array
    gain: Array
    cutoff_hz: float
    pluck_position: float
    pickup_positions: Array
    aperture: float  # The length of string that a pickup averages.
    release_seconds: float
    pick_noise: float
    level_deviation: float  # Of the logarithm of each partial's level.
    mute_rate: float
    mute_exponent: float
    mute_doubling: float  # The semitones in which a palm's damping doubles.

    @classmethod
    def draw(
        cls,
        random: Generator,
        kind: str,
        string_count: int,
        roughness: float,
        inharmonicity: Array | None,
        library: SampleLibrary | None,
    ) -> Self:
        """`kind` may be `any`. Where `inharmonicity` is given and not NaN, it replaces the kind's string set."""

        def spread(values: tuple[float, ...] | Array) -> Array:
            return np.interp(np.linspace(0, 1, string_count), np.linspace(0, 1, len(values)), values)

        def vary(values: tuple[float, ...], deviation: float) -> Array:
            return spread(values) * random.lognormal(0, deviation) * random.lognormal(0, deviation / 2, string_count)

        if kind == "any":
            kind = str(random.choice(list(KIND_PROBABILITIES), p=list(KIND_PROBABILITIES.values())))
        samples, is_amplified = [], False
        names = [name for name, sample_kind in library.kinds.items() if sample_kind.startswith(kind)] if library else []
        if library and names and random.random() < SAMPLED_FRACTION:
            # A guitar with few notes needs far transpositions, which sound less natural.
            weights = np.array([library.position_counts[name] for name in names]) ** 0.7
            name = str(random.choice(names, p=weights / weights.sum()))
            samples, is_amplified = library.load_notes(name), library.kinds[name] == "electric-amplified"
        string_set = STRING_SETS["steel" if kind == "electric" and random.random() < WOUND_G_FRACTION else kind]
        drawn = spread(string_set.inharmonicity) * random.lognormal(0, spread(string_set.deviation))
        is_wound = spread(string_set.get_wound_mask()) > 0.5
        drawn *= random.lognormal(0, COMMON_DEVIATION) * random.lognormal(0, WOUND_DEVIATION) ** is_wound
        if inharmonicity is not None:
            drawn = np.where(np.isnan(inharmonicity), drawn, inharmonicity * random.lognormal(0, 0.04, string_count))
        roll_off = vary(ROLL_OFF, 0.12 + 0.1 * roughness)
        # Windings rub, which damps high partials; nylon itself damps them more.
        wound_damping = np.where(is_wound == (kind != "nylon"), random.uniform(1, 1.6), random.uniform(0.6, 1))
        return cls(
            kind=kind,
            roughness=roughness,
            samples=samples,
            is_amplified=is_amplified,
            inharmonicity=drawn,
            roll_off=roll_off,
            decay_rate=vary(DECAY_RATES[kind], 0.3),
            treble_decay=roll_off * draw_log_uniform(random, *TREBLE_DECAY_RANGES[kind]) * wound_damping,
            detuning=random.normal(0, 0.04, string_count) + random.normal(0, 0.07 * roughness),
            gain=vary((1, random.lognormal(-0.2 * roughness, 0.35 * roughness)), 0.25 * roughness),
            cutoff_hz=(3000 if kind == "nylon" else 6000) * 12 ** (-random.random() * (0.4 + 0.6 * roughness)),
            pluck_position=random.uniform(0.1, 0.22 if kind == "electric" else 0.27),
            pickup_positions=random.normal(*np.array(PICKUP_POSITIONS).T)[
                random.permutation(len(PICKUP_POSITIONS))[: 1 + (random.random() < TWO_PICKUP_FRACTION)]
            ],
            aperture=random.uniform(0.004, 0.025),
            release_seconds=0.006 * (1 + 4 * roughness * random.random()),
            pick_noise=0.03 * (1 + 9 * roughness) ** random.uniform(-0.7, 1),
            # A pickup hears the string itself, and a microphone hears it through the body's resonances.
            level_deviation=0.05 + 0.35 * random.random() ** 2 if kind == "electric" else 0.2 + 0.25 * roughness,
            mute_rate=draw_log_uniform(random, 4, 24),
            mute_exponent=random.uniform(0.4, 1.3),
            mute_doubling=random.uniform(7, 18),
        )
