"""A guitar profile: the inharmonicity of each string and the pickups, as `calibrate` stores it."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from guitarbench.errors import GuitarbenchError
from guitarbench.files import PathLike, read_versioned_struct, write_versioned_json
from guitarbench.music.columns import Array
from guitarbench.music.fretboard import STANDARD_TUNING, Tuning
from guitarbench.music.string_sets import inharmonicity_to_constant

FORMAT_NAME, FORMAT_VERSION = "guitar", 2


class GuitarProfile(Struct, frozen=True):
    """The properties of a guitar by which `transcribe` tells its strings apart.

    Attributes
    ----------
    pitches : tuple of int
        The MIDI pitch of each open string when it was measured, from the lowest.
    inharmonicity : tuple of float
        The coefficient B of each open string: partial k lies at `k * f * sqrt(1 + B * k**2)`.
    pickups : tuple of float, optional
        The distance from the bridge of each pickup that was on, as a fraction of the open string. It is empty for a
        microphone, and None if it is unknown.

    Examples
    --------
    >>> import guitarbench as gb
    >>> profile = gb.GuitarProfile((40, 45, 50, 55, 59, 64), (1.5e-4, 9e-5, 5e-5, 1.2e-4, 4e-5, 1.4e-5))
    >>> profile.pitches[0]
    40
    """

    pitches: tuple[Annotated[int, Meta(gt=0, lt=128)], ...]
    inharmonicity: tuple[Annotated[float, Meta(ge=1e-7, le=0.01)], ...]
    pickups: Annotated[tuple[Annotated[float, Meta(gt=0, lt=1)], ...], Meta(max_length=2)] | None = None

    def __post_init__(self) -> None:
        if len(self.pitches) != len(self.inharmonicity):
            raise ValueError("pitches and inharmonicity must have one value for each string")

    def apply_tuning(self, tuning: Tuning) -> Self:
        """Return the profile of the same strings in `tuning`. B is inversely proportional to the tension."""
        if not len(tuning) == len(self.pitches) == len(STANDARD_TUNING):
            raise GuitarbenchError(
                f"A profile requires 6 strings, but `guitar` has {len(self.pitches)} and `tuning` has {len(tuning)}. "
                "Omit `guitar`."
            )
        scales = 2 ** (np.subtract(self.pitches, tuning.strings) / 6)
        return replace(self, pitches=tuple(tuning.strings), inharmonicity=tuple((scales * self.inharmonicity).tolist()))

    def transpose_strings(self, shift: int) -> Self:
        """Return the profile in audio that was sped up by `shift` semitones, which keeps B."""
        return replace(self, pitches=tuple(pitch + shift for pitch in self.pitches))

    def get_constants(self) -> Array:
        """Return the logarithm of each string's B, extrapolated to one pitch."""
        return inharmonicity_to_constant(np.array(self.inharmonicity), np.array(self.pitches))


def read_profile(path: PathLike) -> GuitarProfile:
    if not (path := Path(path).expanduser()).is_file():
        raise GuitarbenchError(f"There is no guitar profile {path}. Create one with `guitarbench calibrate`.")
    return read_versioned_struct(path, FORMAT_NAME, FORMAT_VERSION, GuitarProfile)


def write_profile(path: Path, profile: GuitarProfile) -> None:
    write_versioned_json(path, FORMAT_NAME, FORMAT_VERSION, profile)
