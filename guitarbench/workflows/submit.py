"""Making a verified leaderboard entry from a full result."""

import hashlib
import re
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from guitarbench.datasets.dataset import DEFAULT_DATASET, DatasetLike, open_dataset
from guitarbench.datasets.splits import SPLITS, build_named_split, list_official_splits
from guitarbench.errors import GuitarbenchError, format_count, format_list
from guitarbench.files import PathLike, write_bytes
from guitarbench.formats.entry import ENTRIES_DIRECTORY, ConditionScores, Entry, read_entry, write_entry
from guitarbench.predictions.leaks import LEAKED
from guitarbench.progress import logger
from guitarbench.reports.citations import get_citation_keys
from guitarbench.scoring import archive
from guitarbench.scoring.significance import get_comparison_key
from guitarbench.scoring.stored_counts import encode_counts
from guitarbench.scoring.submission import Submission
from guitarbench.workflows.systems import System, score_conditions, to_sequence

BASELINES = ("tabcnn", "tab-estimator", "fretnet", "noodlegp")
EMPTY_ANSWERS = ("none", "no", "n/a", "-")
ENTRY_SETTINGS = ("tuning_correction", "weights_provenance")
UNDECLARED = (
    "it is undeclared: no record.json states what each fold's model was trained on. List that in the record's `seen` "
    "(PredictionWriter's also_seen), such as 'guitarset/*'. See docs/formats.md."
)
QUESTIONS = {
    "name": "The model's name",
    "paper": "Its paper (a title or an address, or none)",
    "code": "Its code (an address, or none)",
    "extra_data": "Training data beside this dataset, pre-trained weights too (or none)",
    "given_tempo": "Was it given the tempo or the beats of the test tracks?",
}


def get_rejection_reason(system: System) -> str | None:
    """Explain why a result cannot be on the leaderboard, or return None if it can."""
    signature = system.result.signature
    if "+synthetic" in signature.data:
        return "it is on synthetic audio, which says nothing about real guitars."
    if LEAKED in signature.leak.split("+"):
        return "it is leaked: the model was trained on tracks that it is scored on."
    if "+" in signature.data or not all(item.dataset.manifest.release for item in chain(*system.submissions)):
        return f"its data, {signature.data}, is not an official release as it was published."
    for submission in chain(*system.submissions):
        if reason := _check_submission(submission, signature.split):
            return reason
    if "no-record" in signature.leak:
        return UNDECLARED
    if signature.leak != "none" and signature.split != "random-42":  # That split has every player on both sides.
        return f"it is leaked: the model saw what its split holds out ({signature.leak})."
    return None


def _check_submission(submission: Submission, split_name: str) -> str | None:
    manifest, record = submission.dataset.manifest, submission.record
    official_names = list_official_splits(manifest)
    split = build_named_split(split_name, manifest.catalog) if split_name in (*SPLITS, *official_names) else None
    if split is None:
        return f"its split, {split_name}, is not an official one. Use {format_list(official_names or ['all'])}."
    required_ids = {track_id for fold in split.folds for track_id in fold.test}
    if missing_ids := sorted(required_ids - set(submission.ids)):
        return (
            f"it is partial: it is missing {len(missing_ids)} of the {format_count(len(required_ids), 'test track')} "
            f"({format_list(missing_ids, max_items=3)}). Prepare the whole dataset, and predict every fold."
        )
    if (
        record is None
        or record.settings.get("unrecorded_input")
        or not all(fold.seen for fold in record.folds.values())
    ):
        return UNDECLARED
    if not record.audio_source:
        return "it is undeclared: its record does not state the model's input. Add its audio_source."
    return None


def build_entry(system: System, degraded_systems: Sequence[System] = ()) -> Entry:
    """Build an entry from the predictions and their records, without the author's declarations."""
    result, submissions = (
        system.result,
        [item for other in (system, *degraded_systems) for item in chain(*other.submissions)],
    )
    records = [submission.record for submission in submissions if submission.record]
    record = records[0] if records else None
    settings = record.settings if record else {}
    corpus = (
        submissions[0].dataset.manifest.corpus
        if submissions
        else re.sub(r"(-[^-+]*)?(\+.*)?$", "", result.signature.data, count=1)
    )
    seen = {name.partition("/")[0] for item in records for fold in item.folds.values() for name in fold.seen}
    extra = sorted(name for name in seen if name.strip().casefold() != corpus)
    if settings.get("model") == "noodlegp" and settings.get("options", {}).get("pretrained") is not False:
        extra.append("ImageNet")
    conditions = {
        other.signature.audio.removeprefix(f"{result.signature.audio}+"): ConditionScores(
            str(other.signature), dict(other.mean), dict(other.seed_std or {})
        )
        for other, _ in degraded_systems
    }
    return Entry(
        id="",
        kind="verified",
        system=result.system,
        source="",
        dataset=corpus,
        audio=result.signature.audio.removesuffix("(assumed)"),
        split=result.signature.split,
        protocol=result.protocol.name,
        given_tempo=settings.get("given_beats"),
        extra_data=", ".join(extra) or ("" if "trained_on" in settings else "unstated"),
        mean=dict(result.mean),
        std=dict(result.std),
        cite=get_citation_keys(record),
        signature=str(result.signature),
        seeds=result.seeds,
        seed_std=dict(result.seed_std or {}),
        settings={name: settings[name] for name in ENTRY_SETTINGS if isinstance(settings.get(name), bool)},
        conditions=conditions,
    )


def find_false_declaration(entry: Entry, recorded_entry: Entry) -> str | None:
    """Describe a declaration of `entry` that contradicts the record, if there is one."""
    recorded_corpora = (
        recorded_entry.extra_data.split(", ") if recorded_entry.extra_data not in ("", "unstated") else []
    )
    if undeclared := [name for name in recorded_corpora if name.casefold() not in entry.extra_data.casefold()]:
        return f"the record shows that the model has seen {format_list(undeclared)}, which `extra_data` must name"
    if recorded_entry.given_tempo and not entry.given_tempo:
        return "the record shows a model that is given the beats, which `given_tempo=True` must declare"
    return None


def check_conditions(systems: Sequence[System]) -> str | None:
    """Explain why a system's results, the original audio first, cannot form one entry, or return None if they can."""
    original = systems[0].result
    if original.condition:
        return f"it has only degraded audio ({original.signature.audio}). Add its predictions for the original audio."
    for system in systems:
        result = system.result
        if reason := get_rejection_reason(system):
            return f"under the condition '{result.condition}', {reason}" if result.condition else reason
        is_degraded_copy = result.signature.audio.startswith(f"{original.signature.audio}+")
        if result is not original and not (
            is_degraded_copy and get_comparison_key(result) == get_comparison_key(original)
        ):
            return f"{result.signature} is not a degraded copy of {original.signature}. Submit each dataset separately."
        if (result.seeds, result.models) != (original.seeds, original.models):
            return f"its seeds or models under the condition '{result.condition}' differ from those on the original."
    return None


def submit(
    predictions: PathLike | Sequence[PathLike],
    *,
    name: str | None = None,
    paper: str | None = None,
    code: str | None = None,
    extra_data: str | None = None,
    given_tempo: bool | None = None,
    note: str = "",
    out: PathLike = ENTRIES_DIRECTORY,
    ask: Callable[[str, str], Any] | None = None,
    **options: Any,
) -> Path:
    """Check a full result, and write its leaderboard entry and predictions for a pull request.

    Parameters
    ----------
    predictions : str, path or sequence of them
        Directories of one system's predictions for every test track of an official split, with records. The entry
        stores every seed, model and degraded condition in them.
    name : str, optional
        The system's name in tables.
    paper, code : str, optional
        The paper's title or URL, and the code's URL, or 'none'.
    extra_data : str, optional
        Training data other than this dataset, including pre-trained weights, or 'none'.
    given_tempo : bool, optional
        Whether the system received the tempo or beats of the test tracks.
    note : str, optional
        What else a reader must know, such as a shortened training. It is printed below the tables.
    out : str or path, default 'benchmarks/leaderboard'
        The output directory.
    ask : callable, optional
        `ask(key, question)` supplies each missing declaration once the result has passed the checks. Without it, all
        five declarations are required.
    **options
        The options of `score_systems`, such as `data`, `split` and `protocol`.

    Returns
    -------
    path : Path
        The entry's JSON file. The predictions are beside it, in a `.tar.xz`.

    Raises
    ------
    GuitarbenchError
        If the result is synthetic, unofficial, leaked, partial or undeclared.

    Examples
    --------
    >>> import guitarbench as gb
    >>> path = gb.submit("toy-predictions", name="Toy", paper="none", code="none", extra_data="none", given_tempo=False)
    >>> path.with_suffix(".tar.xz").exists()
    True
    """
    directories = to_sequence(predictions)
    # With `partial`, missing tracks get the more specific message of a rejection.
    systems = score_conditions(directories, options | {"partial": True})
    if reason := check_conditions(systems):
        raise GuitarbenchError(f"{format_list(directories)} cannot be submitted, because {reason}")
    answers = dict(zip(QUESTIONS, (name, paper, code, extra_data, given_tempo), strict=True))
    for key, question in QUESTIONS.items():
        if ask and answers[key] is None:
            answers[key] = ask(key, question)
    if missing_names := [f"`{key}`" for key, answer in answers.items() if answer is None or not str(answer).strip()]:
        raise GuitarbenchError(f"Declarations are missing. Specify {format_list(missing_names)}; 'none' is accepted.")
    texts = {key: " ".join(str(answer).split()) for key, answer in answers.items()}
    texts = {key: "" if text.lower() in EMPTY_ANSWERS and key != "name" else text for key, text in texts.items()}
    result, recorded_entry = systems[0].result, build_entry(systems[0], systems[1:])
    slug = re.sub(r"[^a-z0-9]+", "-", texts["name"].lower())[:40].strip("-") or "entry"
    scores = msgspec.json.encode([recorded_entry.signature, encode_counts(result), recorded_entry.conditions])
    record = systems[0].submissions[0][0].record
    is_single_model = record and record.model_fold not in (None, "all") and not result.models
    entry = structs.replace(
        recorded_entry,
        id=f"{slug}-{hashlib.sha256(scores).hexdigest()[:8]}",
        system=texts["name"],
        source=texts["paper"],
        code=texts["code"],
        extra_data=texts["extra_data"],
        given_tempo=bool(answers["given_tempo"]),
        caveat=" ".join(
            [*note.split(), *([f"The model of fold {record.model_fold}."] if record and is_single_model else [])]
        ),
    )
    if reason := find_false_declaration(entry, recorded_entry):
        raise GuitarbenchError(f"{format_list(directories)} cannot be submitted, because {reason}.")
    directory = Path(out).expanduser()
    if (path := directory / f"{entry.id}.json").exists() and read_entry(path) != entry:
        raise GuitarbenchError(f"{path} has this result with other declarations. Delete it to replace it.")
    content = archive.pack_predictions([system.submissions for system in systems], result)
    write_bytes(path.with_suffix(".tar.xz"), content)
    write_entry(directory, entry)
    size = f"{len(content) / 1e3:,.0f} kB"
    logger.info(f"Wrote {path} and its predictions, {size}. Add both to {ENTRIES_DIRECTORY}/ in a pull request.")
    return path


def submit_baselines(
    recipes: Sequence[PathLike] = BASELINES,
    *,
    data: DatasetLike = DEFAULT_DATASET,
    out: PathLike = ENTRIES_DIRECTORY,
    **options: Any,
) -> list[Path]:
    """Train each recipe into `runs/<recipe>-full`, or resume it there, and submit the result.

    Parameters
    ----------
    recipes : sequence of str or path, default the four published baselines
        Recipe names or TOML files.
    data : str, path or Dataset, default 'guitarset'
        A complete official release, with audio.
    out : str or path, default 'benchmarks/leaderboard'
        The output directory for the entries.
    **options
        The options of `train_baseline`.

    Returns
    -------
    paths : list of Path
        Each entry's JSON file.

    Raises
    ------
    GuitarbenchError
        If `data` is incomplete or unofficial.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.submit_baselines(data="guitarset")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    guitarbench.errors.GuitarbenchError: ... labels or audio for 354 tracks...
    """
    from guitarbench.workflows.train import train_baseline

    dataset, paths = open_dataset(data), []
    missing_ids = dataset.manifest.catalog.keys() - set(dataset.ids_with_audio)
    if missing_ids or not dataset.manifest.release:
        missing = f"labels or audio for {format_count(len(missing_ids), 'track')}" if missing_ids else "a release"
        raise GuitarbenchError(f"{dataset.folder} is missing {missing}. Entries require a complete official dataset.")
    for recipe in recipes:
        run = train_baseline(recipe, data=dataset, out=Path("runs") / f"{Path(recipe).stem}-full", **options)
        [system] = score_conditions([run.predictions], {"data": dataset})
        entry, published = build_entry(system), run.published
        name = f"{(published or entry).system} (guitarbench)"
        declarations: dict[str, Any] = {"name": name, "code": "guitarbench", "given_tempo": bool(entry.given_tempo)}
        declarations["paper"] = published.source.partition(",")[0] if published else "none"
        paths.append(
            submit(run.predictions, extra_data=entry.extra_data or "none", out=out, data=dataset, **declarations)
        )
    return paths
