"""Splits. They are derived from the ids of the whole corpus, so missing or reordered files never move a track."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from guitarbench.datasets.dataset import DEFAULT_DATASET, DatasetLike, open_dataset
from guitarbench.datasets.manifest import Manifest
from guitarbench.datasets.public.definition import EXCLUDED, TEST_SPLIT
from guitarbench.datasets.public.registry import PUBLIC_SETS, has_complete_catalog
from guitarbench.errors import GuitarbenchError, format_list
from guitarbench.files import PathLike
from guitarbench.formats.split_file import read_split_file

MAX_SONG_FOLDS = 6
DEFAULT_SEED = 42
CROSS_PLAYER_SIDES = ("00", "02"), ("03", "04", "05")
Catalog = Mapping[str, Mapping[str, str]]


@dataclass(frozen=True)
class Fold:
    """The track ids of one fold of a split.

    Parameters
    ----------
    name : str
        The fold's name, such as the held-out player.
    train : tuple of str
        Tracks to train on.
    validation : tuple of str
        Tracks that may select checkpoints and thresholds.
    test : tuple of str
        Tracks to score, which must influence nothing.

    Examples
    --------
    >>> import guitarbench as gb
    >>> gb.make_split("players", "guitarset").folds[0].test
    ('00_BN1-129-Eb_comp', '00_Rock1-90-C#_solo')
    """

    name: str
    train: tuple[str, ...]
    validation: tuple[str, ...]
    test: tuple[str, ...]

    @property
    def parts(self) -> tuple[tuple[str, ...], ...]:
        return self.train, self.validation, self.test


@dataclass(frozen=True)
class Split:
    """A named sequence of folds.

    Parameters
    ----------
    name : str
        The name that appears in signatures.
    folds : tuple of Fold
        No track is tested by more than one fold.
    spare_validation : bool, default False
        Whether a model that does not validate may also train on the validation tracks.

    Examples
    --------
    >>> import guitarbench as gb
    >>> [fold.name for fold in gb.make_split("players", "guitarset").folds]
    ['00', '01', '02']
    """

    name: str
    folds: tuple[Fold, ...]
    spare_validation: bool = False

    def within(self, ids: Collection[str], *, untested: bool = False) -> Self:
        """Restrict every fold to the given tracks.

        Parameters
        ----------
        ids : collection of str
            The track ids to keep.
        untested : bool, default False
            Whether to keep the folds that are left with no test track.

        Returns
        -------
        split : Split
            A split of the same name.

        Examples
        --------
        >>> import guitarbench as gb
        >>> len(gb.make_split("players", "guitarset").within(["00_BN1-129-Eb_comp"]).folds)
        1
        """
        is_kept = set(ids).__contains__
        folds = (Fold(fold.name, *(tuple(filter(is_kept, part)) for part in fold.parts)) for fold in self.folds)
        return replace(self, folds=tuple(fold for fold in folds if fold.test or untested))

    def only(self, names: Iterable[str] | str | None) -> Self:
        """Select folds by name.

        Parameters
        ----------
        names : iterable of str, str or None
            Fold names, as a list or as "00,01". None selects every fold.

        Returns
        -------
        split : Split
            A split of the same name.

        Raises
        ------
        GuitarbenchError
            If a name is not that of a fold.

        Examples
        --------
        >>> import guitarbench as gb
        >>> len(gb.make_split("players", "guitarset").only("00,01").folds)
        2
        """
        if names is None:
            return self
        requested_names = [name.strip() for name in (names.split(",") if isinstance(names, str) else map(str, names))]
        fold_names = [fold.name for fold in self.folds]
        if unknown := [name for name in requested_names or [""] if name not in fold_names]:
            hint = f"Choose from: {format_list(fold_names)}."
            raise GuitarbenchError(f"The split '{self.name}' has no usable fold '{format_list(unknown)}'. {hint}")
        return replace(self, folds=tuple(fold for fold in self.folds if fold.name in requested_names))


SplitLike = Split | PathLike


def make_split(split: SplitLike | None = None, data: DatasetLike = DEFAULT_DATASET) -> Split:
    """List each fold's tracks, among those that a dataset has.

    Parameters
    ----------
    split : str, path-like or Split, optional
        A split name, such as "players", "players-4-1-1", "cross-player", "random", "random-<seed>", "unseen", "songs",
        "official", "licks" or "all"; a track attribute such as "genre", which gives a fold for each value; or a CSV or
        JSON file. The default is the dataset's: "players" for GuitarSet. docs/protocols.md defines each.
    data : str, path-like or Dataset, default "guitarset"
        The dataset's name or directory.

    Returns
    -------
    split : Split
        Folds without a test track are omitted.

    Raises
    ------
    GuitarbenchError
        If the split is unknown, needs an attribute that the tracks do not have, or names unknown tracks.

    Examples
    --------
    >>> import guitarbench as gb
    >>> fold = gb.make_split("players", "guitarset").folds[0]
    >>> fold.name, len(fold.test)
    ('00', 2)
    """
    dataset = open_dataset(data)
    catalog = dataset.manifest.catalog
    if not isinstance(split, Split):
        name = str(split or dataset.manifest.default_split)
        split = build_named_split(name, catalog) or _read_custom_split(Path(name), catalog)
    elif unknown := sorted({track for fold in split.folds for part in fold.parts for track in part} - catalog.keys()):
        raise GuitarbenchError(
            f"The split '{split.name}' has tracks that are not in the dataset: {format_list(unknown)}."
        )
    return split.within([track_id for track_id in dataset.ids if catalog[track_id] != EXCLUDED])


def list_official_splits(manifest: Manifest) -> tuple[str, ...]:
    """List the splits that can be submitted to. The catalog has all of their test tracks."""
    if not manifest.release:
        return ()
    definition = PUBLIC_SETS.get(manifest.corpus)
    return (definition.split, *definition.other_splits) if definition else (*SPLITS, f"random-{DEFAULT_SEED}")


def count_corpus_tracks(manifest: Manifest, split_name: str) -> int:
    """Count the tracks of the corpus; or those of an official split's test set, if only their number is fixed."""
    is_test_set = split_name in list_official_splits(manifest) and not has_complete_catalog(manifest)
    if is_test_set and (split := build_named_split(split_name, manifest.catalog)):
        return sum(len(fold.test) for fold in split.folds)

    return sum(attributes != EXCLUDED for attributes in manifest.catalog.values())


def list_training_ids(manifest: Manifest) -> list[str]:
    """List the tracks that may be used as extra training data: all but a public set's test and development tracks."""
    is_public = manifest.corpus in PUBLIC_SETS
    return [
        key
        for key, attributes in manifest.catalog.items()
        if not is_public or attributes.get("part", "train") == "train"
    ]


def build_named_split(name: str, catalog: Catalog) -> Split | None:
    """Build a split of the whole catalog. No fold trains or validates on the test tracks of a test-only split."""
    if (split := _build_split(name, catalog)) is None:
        return None
    reserved = {key for key, attributes in catalog.items() if TEST_SPLIT in attributes and attributes["part"] == "test"}
    folds = []
    for fold in split.folds:
        train, validation = (tuple(key for key in ids if key not in reserved) for ids in (fold.train, fold.validation))
        folds.append(replace(fold, train=train, validation=validation))
    return replace(split, folds=tuple(folds))


def _build_split(name: str, catalog: Catalog) -> Split | None:
    catalog = {track_id: attributes for track_id, attributes in catalog.items() if attributes != EXCLUDED}
    if match := re.fullmatch(r"random(?:-(\d+))?", name):
        return _split_randomly(catalog, int(match[1] or DEFAULT_SEED))
    if test_ids := sorted(track_id for track_id, attributes in catalog.items() if attributes.get(TEST_SPLIT) == name):
        return Split(name, (Fold("test", (), (), tuple(test_ids)),))
    if name in SPLITS:
        return SPLITS[name](catalog)
    return _split_by_attribute(catalog, name, name) if any(name in track for track in catalog.values()) else None


def build_custom_split(folds: Iterable[Fold]) -> Split:
    """Build a split from a user's folds, named by a hash of their test tracks."""
    folds = tuple(folds)
    tests = "\n\n".join(sorted("\n".join(sorted(fold.test)) for fold in folds))
    return Split(f"own-{hashlib.sha256(tests.encode()).hexdigest()[:8]}", folds)


def _read_custom_split(path: Path, catalog: Catalog) -> Split:
    if not path.is_file():
        names = sorted({attributes[TEST_SPLIT] for attributes in catalog.values() if TEST_SPLIT in attributes})
        raise GuitarbenchError(
            f"There is no split or file '{path}'. Choose from: {format_list([*SPLITS, 'random', *names])}."
        )
    return build_custom_split(Fold(name, *parts.values()) for name, parts in read_split_file(path, catalog).items())


def _shuffle_ids(ids: Iterable[str], seed: object) -> list[str]:
    """Shuffle by a hash, so that the order is independent of any library's random number generator."""
    return sorted(ids, key=lambda track_id: hashlib.sha256(f"{seed}/{track_id}".encode()).digest())


def _group_ids(catalog: Catalog, attribute: str) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for track_id in sorted(catalog):
        if attribute not in catalog[track_id]:
            raise GuitarbenchError(f"This split needs each track's {attribute}, and {track_id} has none. Use another.")
        groups.setdefault(catalog[track_id][attribute], []).append(track_id)
    return dict(sorted(groups.items()))


def _shuffle_songs(catalog: Catalog, ids: Iterable[str], seed: object) -> list[list[str]]:
    """Shuffle the groups that are never divided: the takes of one song, or else single tracks."""
    songs: dict[str, list[str]] = {}
    for track_id in ids:
        songs.setdefault(catalog[track_id].get("song", track_id), []).append(track_id)
    return [songs[song] for song in _shuffle_ids(songs, seed)]


def _join_songs(songs: Iterable[list[str]]) -> tuple[str, ...]:
    return tuple(sorted(track_id for song in songs for track_id in song))


def _build_fold(catalog: Catalog, name: str, development: Iterable[str], test: Iterable[str]) -> Fold:
    """Divide the `development` tracks 90/10 into training and validation, as the papers do."""
    order = _shuffle_songs(catalog, development, name)
    validation_count = round(len(order) / 10)
    return Fold(name, _join_songs(order[validation_count:]), _join_songs(order[:validation_count]), tuple(sorted(test)))


def _build_holdout_split(catalog: Catalog, name: str, tests: Mapping[str, Collection[str]]) -> Split:
    folds = (_build_fold(catalog, fold, catalog.keys() - test, test) for fold, test in tests.items())
    return Split(name, tuple(folds), spare_validation=True)


def _split_by_attribute(catalog: Catalog, name: str, attribute: str) -> Split:
    return _build_holdout_split(catalog, name, _group_ids(catalog, attribute))


def _split_by_song(catalog: Catalog) -> Split:
    songs = _shuffle_songs(catalog, catalog, "songs")
    count = min(MAX_SONG_FOLDS, len(songs))
    return _build_holdout_split(
        catalog, "songs", {f"{fold:02}": _join_songs(songs[fold::count]) for fold in range(count)}
    )


def _split_players_4_1_1(catalog: Catalog) -> Split:
    players = list(_group_ids(catalog, "player").items())
    folds = []
    for index, (player, test) in enumerate(players):
        validation = players[index - 1][1] if len(players) > 1 else []
        train = sorted(catalog.keys() - test - set(validation))
        folds.append(Fold(player, tuple(train), tuple(validation), tuple(test)))
    return Split("players-4-1-1", tuple(folds))


def _split_cross_player(catalog: Catalog) -> Split:
    players = _group_ids(catalog, "player")
    train, test = ([name for player in side for name in players.get(player, ())] for side in CROSS_PLAYER_SIDES)
    return Split("cross-player", (_build_fold(catalog, "cross", train, test),), spare_validation=True)


def _split_unseen(catalog: Catalog) -> Split:
    players, sheets = _group_ids(catalog, "player"), list(_group_ids(catalog, "sheet").values())
    folds = []
    for index, (player, player_ids) in enumerate(players.items()):
        # Round-robin assignment, rotated by one in each round, gives a fold every style and progression.
        held_out = {
            name for n, ids in enumerate(sheets) if (n + n // len(players)) % len(players) == index for name in ids
        }
        folds.append(_build_fold(catalog, player, catalog.keys() - player_ids - held_out, held_out & {*player_ids}))
    return Split("unseen", tuple(folds), spare_validation=True)


def _split_randomly(catalog: Catalog, seed: int) -> Split:
    order = _shuffle_songs(catalog, catalog, seed)
    tenth = max(1, round(len(order) / 10))
    parts = order[2 * tenth :], order[tenth : 2 * tenth], order[:tenth]
    return Split(f"random-{seed}", (Fold(str(seed), *map(_join_songs, parts)),))


def _split_by_part(catalog: Catalog) -> Split:
    parts = _group_ids(catalog, "part")
    fold = _build_fold(catalog, "test", parts.get("train", ()), parts.get("test", ()))
    return Split("official", (fold,), spare_validation=True)


def _split_all(catalog: Catalog) -> Split:
    all_ids = tuple(sorted(catalog))
    return Split("all", (Fold("all", all_ids, (), all_ids),))


SPLITS: dict[str, Callable[[Catalog], Split]] = {
    "players": lambda catalog: _split_by_attribute(catalog, "players", "player"),
    "players-4-1-1": _split_players_4_1_1,
    "cross-player": _split_cross_player,
    "unseen": _split_unseen,
    "songs": _split_by_song,
    "official": _split_by_part,
    "all": _split_all,
}
