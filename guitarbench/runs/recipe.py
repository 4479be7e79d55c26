"""A recipe: every setting that determines a run. docs/training.md describes the keys."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Meta, Struct

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.features.registry import FEATURES
from guitarbench.music.fretboard import Tuning, parse_tuning
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.scoring.protocols import get_protocol

# Keys that format version 1 did not have. They are stored only if set, so that older runs and records stay equal.
OPTIONAL_KEYS = ("tuning", "max_fret", "samples", "excluded_guitars")
FINGERING_MODEL = "fingering"
PERIOD_PATTERN = re.compile(r"(\d+) (step|epoch)s?")

Count = Annotated[int, Meta(gt=0, le=sys.maxsize)]
Amount = Annotated[float, Meta(ge=0, le=sys.float_info.max)]


class Augmentation(Struct):
    """The schema of the table `augment`."""

    semitones: Annotated[int, Meta(ge=0)] = 0
    gain_db: Amount = 0
    eq_db: Amount = 0
    noise_db: Amount = 0


class Recipe(Struct, frozen=True, kw_only=True):
    """The field names are the documented keys of recipe files and of `run.json`."""

    name: str
    model: str
    options: dict[str, Any] = {}
    features: str = "cqt"
    split: str = "players"
    protocol: str = "standard"  # Its label rule produces the training targets.
    published: str = ""  # The leaderboard entry with the paper's figures.
    optimizer: str = "adam"
    learning_rate: Annotated[float, Meta(gt=0, le=sys.float_info.max)] = 1e-3
    weight_decay: Amount = 0.0
    clip: Amount = 0.0
    warmup: str = ""
    halve_every: str = ""
    restart_every: str = ""
    batch_size: Count = 32  # Segments, or runs of `run_length` frames.
    run_length: Count = 1
    epochs: Count = 1
    steps: Count | None = None
    validate_every: str = ""
    keep: Literal["last", "best"] = "last"
    patience: Annotated[int, Meta(ge=0)] = 0
    augment: dict[str, Any] = {}
    render: Amount = 0.0  # Synthesized frames in an epoch, for each recorded frame.
    render_every: Count = 3  # Epochs between renderings.
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    seed: Annotated[int, Meta(ge=0)] = 0
    tuning: str | tuple[Annotated[int, Meta(gt=0, lt=128)], ...] = ""
    max_fret: int | None = None
    samples: str = ""  # A directory of note recordings to render from.
    excluded_guitars: tuple[str, ...] = ()  # Names in the index of `samples`.

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        recipe = _convert_table(values, cls, "key")
        _convert_table(recipe.augment, Augmentation, "augmentation")
        get_option(dict.fromkeys(("adadelta", "adam", "adamw", "muon", "radam")), recipe.optimizer, "optimizer")
        get_protocol(recipe.protocol)
        feature, _ = get_option(FEATURES, recipe.features, "feature"), recipe.label_space
        for key in ("warmup", "halve_every", "restart_every", "validate_every"):
            if (period := getattr(recipe, key)) and not PERIOD_PATTERN.fullmatch(period):
                raise GuitarbenchError(f"'{key}' must be such as '32 epochs' or '500 steps'; got {period!r}.")
        if recipe.seed >= 2**64:
            raise GuitarbenchError(f"'seed' must be at most {2**64 - 1}; got {recipe.seed}.")
        if (recipe.keep == "best" or recipe.patience) and not recipe.validate_every:
            raise GuitarbenchError("keep='best' and 'patience' require 'validate_every'. Set it.")
        if recipe.augment.get("semitones") and not feature.bins_per_semitone:
            raise GuitarbenchError(f"{recipe.features} features cannot be shifted in pitch. Set augment.semitones=0.")
        return recipe

    def to_dict(self) -> dict[str, Any]:
        defaults, values = Recipe(name="", model=""), msgspec.structs.asdict(self)
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in values.items()
            if key not in OPTIONAL_KEYS or value != getattr(defaults, key)
        }

    @property
    def label_space(self) -> LabelSpace:
        tuning = parse_tuning(self.tuning or "standard") if isinstance(self.tuning, str) else Tuning(self.tuning)
        if not 4 <= len(tuning) <= 8:
            raise GuitarbenchError(f"'tuning' must have 4 to 8 strings; got {self.tuning}.")
        return LabelSpace(tuning, DEFAULT_LABEL_SPACE.max_fret if self.max_fret is None else self.max_fret)

    @property
    def needs_audio(self) -> bool:
        return self.model != FINGERING_MODEL

    @property
    def reproduces_paper(self) -> bool:
        """An ablation has no `published` entry, but keeps its paper's protocol."""
        return bool(self.published) or self.protocol != "standard"

    def get_period_steps(self, key: str, steps_per_epoch: int) -> int:
        """Convert the period `key`, such as '32 epochs', to steps. Return 0 if it is not set."""
        match = PERIOD_PATTERN.fullmatch(getattr(self, key))
        return int(match[1]) * (steps_per_epoch if match[2] == "epoch" else 1) if match else 0


def _convert_table[T: Struct](values: Mapping[str, Any], schema: type[T], key_description: str) -> T:
    for key in values:
        get_option(dict.fromkeys(schema.__struct_fields__), key, key_description)
    try:
        return msgspec.convert(values, schema)
    except msgspec.ValidationError as error:
        raise GuitarbenchError(f"{error}. See docs/training.md.") from error


def parse_user_model(name: str) -> tuple[Path, str] | None:
    """Return the file and class of a model name such as `my_model.py:MyNet`, or None for a built-in model."""
    filename, _, class_name = name.rpartition(":")
    return (Path(filename), class_name) if filename.endswith(".py") else None
