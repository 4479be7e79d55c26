"""The protocols. Each configures the same counting code; docs/protocols.md defines them."""

from dataclasses import dataclass, replace
from typing import Literal

from guitarbench.errors import get_option
from guitarbench.labels.rules import LABEL_RULES, LabelRule

CONTOUR_TOLERANCES = {"contour50": 0.5, "contour25": 0.25, "contour10": 0.1}  # Semitones.
TECHNIQUES = ("palm_mute", "bend", "slide", "vibrato", "harmonic", "dead", "hammer_on")


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How to label, count and average. Any change to a score needs a new `version`."""

    name: str
    # Version 2 omits the reference's dead notes, and uses the sounding pitch of its harmonics.
    version: int = 2
    levels: tuple[str, ...]
    # What is counted as one block. Segments and tracks are then averaged within a fold.
    unit: Literal["fold", "segment", "track"]
    # What TDR divides by: pitch matches with unisons counted on each string, distinct ones, or pitch precision.
    tdr: Literal["unisons", "distinct", "precision"]
    # The value of 0/0, in precision, recall and F1, and in TDR. None is undefined.
    zero_division: float | None
    tdr_zero_division: float | None
    # The deviation over n folds divides by n minus this.
    ddof: int
    # Which reference items a note still contributes when another note overwrites its cell.
    hidden_notes: Literal["none", "pitch", "tab and pitch"] = "none"
    uses_measured_pitch: bool = False
    has_onset_tdr: bool = False

    @property
    def rule(self) -> LabelRule:
        return LABEL_RULES[self.name]


PROTOCOLS = {
    protocol.name: protocol
    for protocol in (
        Protocol(
            name="standard",
            levels=("frame", "grid", "onset", "offset", *CONTOUR_TOLERANCES, "technique", "playability"),
            unit="fold",
            tdr="unisons",
            zero_division=0,
            tdr_zero_division=None,
            ddof=1,
            has_onset_tdr=True,
        ),
        Protocol(
            name="tabcnn",
            levels=("frame",),
            unit="fold",
            tdr="precision",
            zero_division=None,
            tdr_zero_division=None,
            ddof=0,
        ),
        Protocol(
            name="tab-estimator",
            levels=("frame", "grid"),
            unit="segment",
            tdr="distinct",
            zero_division=0,
            tdr_zero_division=None,
            ddof=1,
            hidden_notes="tab and pitch",
        ),
        Protocol(
            name="fretnet",
            levels=("frame", "onset", "offset"),
            unit="track",
            tdr="distinct",
            zero_division=0,
            tdr_zero_division=0,
            ddof=0,
            hidden_notes="pitch",
            uses_measured_pitch=True,
        ),
    )
}


def get_protocol(name: str) -> Protocol:
    """Get a protocol by its name, which may end in `-v1` or `-v2` as in a signature."""
    if name.endswith(("-v1", "-v2")):
        return replace(get_option(PROTOCOLS, name[:-3], "protocol"), version=int(name[-1]))
    return get_option(PROTOCOLS, name, "protocol")
