"""Building a network by name, from a class in a user's file, or from a stored run."""

import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from guitarbench.errors import GuitarbenchError, get_option
from guitarbench.formats.run_files import WEIGHTS_FILENAME
from guitarbench.models.base import Model
from guitarbench.models.deep_salience import DeepSalience
from guitarbench.models.fretnet import FretNet
from guitarbench.models.harmonic import Harmonic
from guitarbench.models.harmonic2 import Harmonic2
from guitarbench.models.noodlegp import NoodleGP
from guitarbench.models.tab_estimator import TabEstimator
from guitarbench.models.tabcnn import TabCNN
from guitarbench.models.weights import load_weights
from guitarbench.music.label_space import DEFAULT_LABEL_SPACE, LabelSpace
from guitarbench.runs.recipe import parse_user_model
from guitarbench.runs.run import StoredRun

USER_MODULE_NAME = "guitarbench_own_model"
MODELS: dict[str, type[Model]] = {
    "tabcnn": TabCNN,
    "tab-estimator": TabEstimator,
    "fretnet": FretNet,
    "noodlegp": NoodleGP,
    "deep-salience": DeepSalience,
    "harmonic": Harmonic,
    "harmonic2": Harmonic2,
}


def get_model_class(name: str, code: bytes | None = None) -> type[Model]:
    """For `FILE.py:CLASS`, execute `code` if it is passed, and else the content of the file."""
    user_model = parse_user_model(name)
    return _load_class(*user_model, code) if user_model else get_option(MODELS, name, "model (or FILE.py:CLASS)")


def build_model(
    name: str,
    frame_shape: tuple[int, ...],
    options: Mapping[str, Any],
    code: bytes | None = None,
    label_space: LabelSpace = DEFAULT_LABEL_SPACE,
) -> Model:
    model_class: Callable[..., Model] = get_model_class(name, code)
    signature, keywords = inspect.signature(model_class), dict(options)
    parameters = {key: value for key, value in signature.parameters.items() if value.default is not value.empty}
    parameters.pop("label_space", None)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
        for key, value in options.items():
            annotation = get_option(parameters, key, f"option of {name} called").annotation
            try:
                msgspec.convert(value, annotation if name in MODELS else Any)
            except msgspec.ValidationError as error:
                raise GuitarbenchError(f"The option '{key}' of {name} is {value!r}: {error}.") from error
    if "label_space" in signature.parameters:
        keywords["label_space"] = label_space
    try:
        signature.bind(*frame_shape, **keywords)
    except TypeError as error:
        message = f"{name} cannot take frames of shape {frame_shape} ({error}). Choose other features."
        raise GuitarbenchError(message) from error
    if (model := model_class(*frame_shape, **keywords)).label_space != label_space:
        raise GuitarbenchError(
            f"{name} predicts {model.label_space}, but the run needs {label_space}. Set the recipe's 'tuning' and "
            "'max_fret', or add a `label_space` parameter to the model's constructor."
        )
    return model


def get_trusted_model_name(run: StoredRun) -> str:
    """The path in the name only labels tracebacks: `run.code` is executed, and its hash is checked here."""
    run.check_trust()
    return str(run.directory / run.recipe.model) if parse_user_model(run.recipe.model) else run.recipe.model


def build_run_model(run: StoredRun) -> Model:
    name = get_trusted_model_name(run)
    return build_model(name, tuple(run.frame_shape), run.recipe.options, run.code, run.label_space)


def load_run_model(run: StoredRun, fold: str) -> Model:
    run.check_file(fold)
    load_weights(model := build_run_model(run), run.get_path(fold, WEIGHTS_FILENAME))
    return model


def _load_class(path: Path, class_name: str, code: bytes | None) -> type[Model]:
    """An exception in the user's code keeps its traceback."""
    if code is None and not path.is_file():
        raise GuitarbenchError(f"There is no file {path}. A model's path is relative to its recipe's directory.")
    module = sys.modules[USER_MODULE_NAME] = ModuleType(USER_MODULE_NAME)
    module.__file__ = str(path)
    exec(compile(path.read_bytes() if code is None else code, path, "exec"), vars(module))
    model_class = getattr(module, class_name, None)
    if not (isinstance(model_class, type) and issubclass(model_class, Model)):
        raise GuitarbenchError(f"{path} has no class {class_name} that derives from guitarbench.Model. Fix the name.")
    return model_class
