"""Beam search for the strings of least cost that satisfy the rules of `music.playability`."""

import numpy as np

from guitarbench.music.columns import Array
from guitarbench.music.playability import FINGER_COUNT, NECK_FRET_COUNT, SIMULTANEITY_SECONDS, compute_reach

# Costs are in nats. A conflict outweighs any preference. A collision, two simultaneous notes on one string,
# outweighs any number of conflicts, because one of the two cannot sound.
CONFLICT_COST, COLLISION_COST = 50.0, 1e6
# A conflict that releasing the earlier note would resolve costs less, since transcribed offsets are often late.
RELEASE_COST, RELEASE_COST_PER_SECOND = 3.0, 30.0
# The narrow search tries only likely strings. Where it finds a conflict, the wide one repeats the notes around it.
NARROW_BEAM_WIDTH, WIDE_BEAM_WIDTH = 2, 24
NARROW_MAX_COST = 4.0
WIDE_NOTES_BEFORE, WIDE_NOTES_AFTER = 10, 6

# For each string, the index of its latest note, or -1 once that note constrains nothing.
State = tuple[int, ...]
# The total cost, the number of notes with a conflict, and the chosen strings as a linked list, latest first.
type Path = tuple[int, Path] | None
Beam = dict[State, tuple[float, int, Path]]


def search_strings(onset: Array, offset: Array, frets: Array, costs: Array) -> Array:
    """Return a string for each note, in order of onset.

    `frets` and `costs` have shape (n_notes, n_strings). An infinite cost forbids a string; each note has a finite one.
    """
    search = _Search(onset, offset, frets, costs - costs.min(axis=1, keepdims=True))
    beams: list[Beam] = [{(-1,) * frets.shape[1]: (0.0, 0, None)}]
    is_wide = np.zeros(len(onset), bool)
    while (index := len(beams) - 1) < len(onset):
        beam = search.extend_beam(beams[-1], index, is_wide=is_wide[index])
        if not is_wide[index] and _get_best(beam)[1] > _get_best(beams[-1])[1]:
            start = max(index - WIDE_NOTES_BEFORE, 0)
            is_wide[start : index + WIDE_NOTES_AFTER + 1] = True
            del beams[start + 1 :]
        else:
            beams.append(beam)
            if index > WIDE_NOTES_BEFORE:
                beams[index - WIDE_NOTES_BEFORE - 1] = {}  # The search never returns this far.

    strings, path = [], _get_best(beams[-1])[2]
    while path is not None:
        string, path = path
        strings.append(string)
    return np.array(strings[::-1], int)


def _get_best(beam: Beam) -> tuple[float, int, Path]:
    return next(iter(beam.values()))


class _Search:
    def __init__(self, onset: Array, offset: Array, frets: Array, costs: Array) -> None:
        self.onset, self.offset, self.frets, self.costs = (array.tolist() for array in (onset, offset, frets, costs))

    def extend_beam(self, beam: Beam, index: int, *, is_wide: bool) -> Beam:
        """Return the best extensions of `beam` by note `index`, in order of cost."""
        onset, frets = self.onset[index], self.frets[index]
        max_cost = np.inf if is_wide else NARROW_MAX_COST
        candidates = [(string, cost) for string, cost in enumerate(self.costs[index]) if cost < max_cost]
        earlier_notes = {earlier for state in beam for earlier in state if earlier >= 0}
        reaches = {
            earlier: compute_reach(self.onset[earlier], self.offset[earlier], onset) for earlier in earlier_notes
        }

        extensions: Beam = {}
        for state, (total, conflict_count, path) in beam.items():
            active, held, min_fret, max_fret = list(state), {}, 0, NECK_FRET_COUNT
            for string, earlier in enumerate(state):
                if earlier < 0:
                    continue
                (is_held, reach), fret = reaches[earlier], self.frets[earlier][string]
                if is_held:
                    held[string] = fret
                elif not fret or reach >= NECK_FRET_COUNT:
                    active[string] = -1
                if fret:
                    min_fret, max_fret = max(min_fret, fret - reach), min(max_fret, fret + reach)
            for string, cost in candidates:
                fret, penalty = frets[string], 0.0
                if string in held or (fret and not min_fret <= fret <= max_fret):
                    penalty = self._compute_penalty(state, index, string)
                if len(held) >= FINGER_COUNT and len({fret, *held.values()} - {0}) > FINGER_COUNT:
                    penalty += CONFLICT_COST
                new_state, new_total = (*active[:string], index, *active[string + 1 :]), total + cost + penalty
                if new_state not in extensions or new_total < extensions[new_state][0]:
                    extensions[new_state] = new_total, conflict_count + (penalty > 0), (string, path)

        ranked = sorted(extensions, key=lambda state: extensions[state][0])
        if not is_wide:
            return {state: extensions[state] for state in ranked[:NARROW_BEAM_WIDTH]}
        # The best state for each set of the chord's strings survives, so a chord that fits has no collision.
        chord = {earlier for earlier in earlier_notes if onset - self.onset[earlier] < SIMULTANEITY_SECONDS} | {index}
        survivors = {tuple(earlier in chord for earlier in state): state for state in reversed(ranked)}
        kept = {*ranked[:WIDE_BEAM_WIDTH], *survivors.values()}
        return {state: extensions[state] for state in ranked if state in kept}

    def _compute_penalty(self, state: State, index: int, string: int) -> float:
        """Return the cost of the conflicts between note `index` on `string` and the notes of `state`."""
        onset, fret, penalty = self.onset[index], self.frets[index][string], 0.0
        for earlier_string, earlier in enumerate(state):
            if earlier < 0:
                continue
            earlier_onset, earlier_fret = self.onset[earlier], self.frets[earlier][earlier_string]
            distance = abs(fret - earlier_fret) if fret and earlier_fret else 0
            is_simultaneous, reach_after_release = compute_reach(earlier_onset, earlier_onset, onset)
            is_held, reach = compute_reach(earlier_onset, self.offset[earlier], onset)
            if is_simultaneous and earlier_string == string:
                penalty += COLLISION_COST
            elif distance > reach_after_release:
                penalty += CONFLICT_COST
            elif distance > reach or (is_held and earlier_string == string):
                penalty += min(RELEASE_COST + RELEASE_COST_PER_SECOND * (self.offset[earlier] - onset), CONFLICT_COST)
        return penalty
