"""Recipe files: inheritance, overrides, and the seeds and sweeps that expand one recipe into several runs."""

import tomllib
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.files import PathLike, get_resource_directory, read_text
from guitarbench.runs.recipe import Recipe, parse_user_model

TABLE_KEYS = ("options", "augment")
MAX_EXTENSION_DEPTH = 10
# An override replaces the other way to state the same setting.
CONFLICTING_KEYS = {"seed": "seeds", "seeds": "seed", "epochs": "steps"}


class Variant(NamedTuple):
    """One run of an experiment. `point` is the index of its sweep point, and `swept` has the values there."""

    recipe: Recipe
    point: int
    swept: dict[str, Any]


def list_bundled_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(get_resource_directory("recipes").glob("*.toml"))}


def parse_override(text: str) -> tuple[str, Any]:
    """Parse `KEY=VALUE`. A value that is not valid TOML is a string."""
    key, separator, value = (part.strip() for part in text.partition("="))
    if not separator:
        raise GuitarbenchError(f"'{text}' needs a value, as in `overrides='learning_rate=0.01'`.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def load_variants(recipe: PathLike, overrides: Mapping[str, Any]) -> list[Variant]:
    """Load a bundled recipe by name, or a TOML file, with a variant for each sweep point and seed."""
    path = _find_recipe(str(recipe), Path())
    values = _read_recipe(path, 0) | {"name": path.stem}
    try:
        for key, value in _flatten_tables(overrides).items():
            values.pop(f"sweep.{key}", None)
            values.pop(CONFLICTING_KEYS.get(key, ""), None)
            values[key] = _resolve_model_path(value, Path()) if key == "model" else value
        axes = {key.removeprefix("sweep."): values.pop(key) for key in list(values) if key.startswith("sweep.")}
        seeds = values.pop("seeds", [values.get("seed", 0)])
        for key, choices in (axes | {"seeds": seeds}).items():
            if not (isinstance(choices, list) and choices and len(set(map(repr, choices))) == len(choices)):
                raise GuitarbenchError(f"'{key}' must be a list of different values, such as [1, 2].")
        points = [dict(zip(axes, point, strict=True)) for point in product(*axes.values())]
        return [
            Variant(_build_recipe(values | point | {"seed": seed}), index, point)
            for index, point in enumerate(points)
            for seed in seeds
        ]
    except GuitarbenchError as error:
        raise GuitarbenchError(f"The recipe {path.name}: {error}") from error


def _build_recipe(values: dict[str, Any]) -> Recipe:
    tables: dict[str, dict[str, Any]] = {name: {} for name in TABLE_KEYS}
    for key in list(values):
        table_name, _, subkey = key.partition(".")
        if table_name in tables and subkey:
            tables[table_name][subkey] = values.pop(key)
    if isinstance(values.get("split"), str):
        values["split"] = values["split"].replace("{seed}", str(values["seed"]))
    return Recipe.from_dict(tables | values)


def _find_recipe(name: str, directory: Path) -> Path:
    if name.lower().endswith(".toml"):
        return directory / Path(name).expanduser()
    return get_option(list_bundled_recipes(), name, "recipe")


def _read_recipe(path: Path, depth: int) -> dict[str, Any]:
    try:
        values = _flatten_tables(tomllib.loads(read_text(path)))
    except (OSError, ValueError) as error:
        raise GuitarbenchError(f"The recipe {path} cannot be read: {error}. Fix it, or specify another.") from error
    if "model" in values:
        values["model"] = _resolve_model_path(values["model"], path.parent)
    if "extends" not in values:
        return values
    if depth >= MAX_EXTENSION_DEPTH:
        raise GuitarbenchError(f"The recipe {path} extends itself. Fix its 'extends'.")
    base = _read_recipe(_find_recipe(str(values.pop("extends")), path.parent), depth + 1)
    # A paper's figures belong to its own recipe, a length to one unit, and options to one model.
    dropped_keys = ["published", "steps"] if "epochs" in values else ["published"]
    if values.get("model", base.get("model")) != base.get("model"):
        dropped_keys += [key for key in base if key.startswith("options.")]
    return {key: value for key, value in base.items() if key not in dropped_keys} | values


def _resolve_model_path(model: Any, directory: Path) -> Any:
    user_model = parse_user_model(model) if isinstance(model, str) else None
    return f"{(directory / user_model[0]).resolve()}:{user_model[1]}" if user_model else model


def _flatten_tables(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flatten_tables(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
