"""Showing, verifying and citing the leaderboard."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import structs

from guitarbench.datasets.dataset import Dataset, DatasetLike, open_dataset
from guitarbench.datasets.manifest import MANIFEST_FILENAME
from guitarbench.errors import GuitarbenchError, format_count, format_list, raise_errors
from guitarbench.files import PathLike, get_data_directory
from guitarbench.formats.entry import ConditionScores, Entry, find_entry_files, read_entry
from guitarbench.parallel import map_in_processes
from guitarbench.progress import logger
from guitarbench.reports.citations import SOFTWARE, cite_entry, cite_leaderboard, cite_result, format_bibtex
from guitarbench.reports.leaderboard import Leaderboard
from guitarbench.reports.leaderboard_tables import Row, get_setting
from guitarbench.scoring import archive
from guitarbench.scoring.protocols import PROTOCOLS
from guitarbench.scoring.result import merge_models, merge_seeds
from guitarbench.scoring.signature import Signature
from guitarbench.scoring.stored_counts import has_counts_of
from guitarbench.workflows.submit import build_entry, check_conditions, find_false_declaration, get_rejection_reason
from guitarbench.workflows.systems import System, find_changed_scores, load_systems, score_conditions, to_sequence

SECONDS_PER_TRACK = 1e-3  # An estimate, which decides whether worker processes are worth starting.


def leaderboard(
    unsubmitted: PathLike | Sequence[PathLike] = (), *, entries: PathLike | None = None, **options: Any
) -> Leaderboard:
    """Load the leaderboard, optionally with results that are not submitted.

    Parameters
    ----------
    unsubmitted : str, path or sequence of them, optional
        Directories of predictions or files from `score --json`. Seeds of one system are merged. A directory is also
        scored under each other protocol that an entry uses for its data.
    entries : str or path, optional
        A directory of further entries. The default is `./benchmarks/leaderboard`, if it exists.
    **options
        The options of `score_systems`, such as `data`, `split` and `protocol`.

    Returns
    -------
    leaderboard : Leaderboard
        `entries` lists the stored entries, and `version` changes whenever one does. `text(format)` renders the tables
        as 'table', 'markdown', 'latex' or 'html'.

    Raises
    ------
    GuitarbenchError
        If an entry is invalid, or the predictions cannot be scored.

    Examples
    --------
    >>> import guitarbench as gb
    >>> "toy-predictions (unsubmitted)" in gb.leaderboard("toy-predictions").text()
    True
    """
    stored = {path: read_entry(path) for path in find_entry_files(entries).values()}
    rows = [Row(entry, archive.read_entry_result(path)) for path, entry in stored.items() if entry.kind == "verified"]
    settings = set(map(get_setting, stored.values()))
    unsubmitted_rows: list[Row] = []
    for system in load_systems(to_sequence(unsubmitted), {}, options):
        unsubmitted_rows += _build_unsubmitted_rows(system, settings)
    return Leaderboard(list(stored.values()), [*unsubmitted_rows, *rows])


def _build_unsubmitted_rows(system: System, settings: set[str]) -> Iterator[Row]:
    """Yield a row under the requested protocol, and one under each other protocol that an entry shares with it."""
    reason, name = get_rejection_reason(system), f"{system.result.system} (unsubmitted)"
    entry = structs.replace(build_entry(system), system=name, caveat=f"Not comparable: {reason}" if reason else "")
    yield Row(entry, replace(system.result, system=name))
    for protocol in PROTOCOLS.values() if system.submissions else ():
        other = structs.replace(entry, protocol=protocol.name)
        if other != entry and get_setting(other) in settings:
            seeds = [
                [submission.score(protocol, system=name) for submission in models] for models in system.submissions
            ]
            names = system.result.models
            runs = [merge_models(dict(zip(names, models, strict=True))) if names else models[0] for models in seeds]
            yield Row(other, merge_seeds(runs))


def verify(*, entries: PathLike | None = None, data: DatasetLike | Sequence[DatasetLike] | None = None) -> list[str]:
    """Score every verified entry again from its stored predictions. This needs only the original labels.

    Parameters
    ----------
    entries : str or path, optional
        A directory of further entries. The default is `./benchmarks/leaderboard`, if it exists.
    data : str, path, Dataset or sequence of them, optional
        The prepared datasets. The default is those named after the entries' datasets. An entry whose dataset is not
        among them is skipped with a warning.

    Returns
    -------
    ids : list of str
        The entries that were scored.

    Raises
    ------
    GuitarbenchError
        If a figure, signature or declaration differs from the stored one, an entry cannot be scored, or every entry
        is skipped.

    Examples
    --------
    >>> import guitarbench as gb
    >>> path = gb.submit("toy-predictions", name="Toy", paper="none", code="none", extra_data="none", given_tempo=False)
    >>> gb.verify(data="toy") == [path.stem]
    True
    """
    stored = {path: read_entry(path) for path in find_entry_files(entries).values()}
    stored = {path: entry for path, entry in stored.items() if entry.kind == "verified"}
    corpora = {entry.dataset for entry in stored.values()}
    prepared = [
        path.parent for path in get_data_directory().glob(f"*/{MANIFEST_FILENAME}") if path.parent.name in corpora
    ]
    sources = prepared if data is None else to_sequence(data)
    datasets = {dataset.manifest.corpus: dataset for dataset in map(open_dataset, sources)}
    selected = {path: entry for path, entry in stored.items() if entry.dataset in datasets}
    if skipped := sorted(corpora - datasets.keys()):
        message = (
            f"{len(stored) - len(selected)} of {len(stored)} entries need the labels of {format_list(skipped)}, "
            f"and were not verified. Run `guitarbench prepare {skipped[0]} --audio none`, or pass `data`."
        )
        if not selected:
            raise GuitarbenchError(message)
        logger.warning(message)
    jobs = [(path, entry, datasets[entry.dataset]) for path, entry in selected.items()]
    track_count = sum(len(dataset) * entry.seeds * (1 + len(entry.conditions)) for _, entry, dataset in jobs)
    error_messages = map_in_processes(_verify_entry, jobs, "Verifying", SECONDS_PER_TRACK * track_count)
    raise_errors(filter(None, error_messages), "entries do not verify")
    logger.info(f"Scored {format_count(len(selected), 'stored result')} again; no figure has changed.")
    return [entry.id for entry in selected.values()]


def _verify_entry(job: tuple[Path, Entry, Dataset]) -> str | None:
    """Return an error message if the entry does not verify."""
    path, entry, dataset = job
    try:
        changes = format_list(_find_changes(path, entry, dataset), max_items=4)
    except GuitarbenchError as error:
        return f"{path} could not be scored: {error}"
    return f"{path} does not verify: {changes}. Restore it, or submit it again." if changes else None


def _find_changes(path: Path, entry: Entry, dataset: Dataset) -> Iterator[str]:
    stored_result = archive.read_entry_result(path)
    # The signature names the version of the protocol that the entry was scored with.
    protocol = stored_result.signature.protocol.partition("+")[0]
    options = {"data": dataset, "protocol": protocol, "split": entry.split, "seeds": True}
    with archive.extract_predictions(path.with_suffix(".tar.xz")) as conditions:
        systems = [system for directories in conditions for system in score_conditions(directories, options)]
    actual = build_entry(systems[0], systems[1:])
    yield from filter(None, [check_conditions(systems), find_false_declaration(entry, actual)])
    for name in ("dataset", "audio", "split", "protocol", "seeds", "settings"):
        if getattr(entry, name) != getattr(actual, name):
            yield f"{name} is {getattr(actual, name)}, not {getattr(entry, name)}"
    yield from _compare_scores(entry, actual, "")
    yield from (f"the deviation of {change}" for change in find_changed_scores(entry.std, actual.std))
    if entry.conditions.keys() != actual.conditions.keys():
        yield f"its conditions are {format_list(actual.conditions) or 'none'}"
    for name in entry.conditions.keys() & actual.conditions.keys():
        yield from _compare_scores(entry.conditions[name], actual.conditions[name], f"under {name}, ")
    if not has_counts_of(systems[0].result, stored_result):
        yield "its tracks' counts differ"


def _compare_scores(stored: Entry | ConditionScores, actual: Entry | ConditionScores, prefix: str) -> Iterator[str]:
    signature = Signature.parse(stored.signature)
    if replace(Signature.parse(actual.signature), guitarbench=signature.guitarbench) != signature:
        yield f"{prefix}its signature is now {actual.signature}"
    yield from (prefix + change for change in find_changed_scores(stored.mean, actual.mean))
    yield from (
        f"{prefix}the seeds' deviation of {change}" for change in find_changed_scores(stored.seed_std, actual.seed_std)
    )


def cite(
    subject: PathLike | Sequence[PathLike] | None = None,
    *,
    board: bool = False,
    entries: PathLike | None = None,
    **options: Any,
) -> str:
    """Format BibTeX for guitarbench, the leaderboard, an entry or a result.

    Parameters
    ----------
    subject : str, path or sequence of paths, optional
        An entry id, a file from `score --json`, or directories with the seeds of one system. The default is
        guitarbench itself.
    board : bool, default False
        Whether to cite the leaderboard at its version, with everything that its LaTeX tables cite.
    entries : str or path, optional
        A directory of further entries. The default is `./benchmarks/leaderboard`, if it exists.
    **options
        The options of `score_systems`, such as `data`, `split` and `protocol`.

    Returns
    -------
    bibtex : str
        For predictions: the dataset, protocol and models, and a methods sentence with the signature in a comment.

    Raises
    ------
    GuitarbenchError
        If `subject` is neither an entry nor predictions that can be scored.

    Examples
    --------
    >>> import guitarbench as gb
    >>> print(gb.cite("tabcnn-2019").splitlines()[0])
    @inproceedings{wiggins2019tabcnn,
    """
    subjects = [] if subject is None else to_sequence(subject)
    if board or subjects == ["leaderboard"]:
        current = leaderboard(entries=entries)
        return cite_leaderboard(current.version, current.entries)
    if not subjects:
        return format_bibtex([SOFTWARE])
    if len(subjects) == 1 and not Path(subjects[0]).expanduser().exists():
        if (name := str(subjects[0])) not in (entry_paths := find_entry_files(entries)):
            raise GuitarbenchError(
                f"'{name}' is neither a directory of predictions nor an entry: {format_list(entry_paths)}."
            )
        return cite_entry(read_entry(entry_paths[name]))
    is_file = len(subjects) == 1 and Path(subjects[0]).suffix.lower() == ".json"
    system, *_ = load_systems(subjects, {}, options) if is_file else score_conditions(subjects, options)
    record = system.submissions[0][0].record if system.submissions else None
    return cite_result(system.result, build_entry(system).dataset, record)
