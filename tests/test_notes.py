"""The table of notes, with and without strings."""

import guitarbench as gb


def test_notes_without_strings_have_sounding_pitches():
    notes = gb.Notes.from_pitches([1, 0, 0], [2, 1, 1], [60, 76.2, 52], [0, gb.Technique.HARMONIC, 0]).sort_rows()
    assert not notes.has_strings
    assert not notes[:0].has_strings
    assert notes.get_sounding_pitches(gb.Tuning(capo=2)).tolist() == [52, 76, 60]
    assert notes.measured_pitch.tolist() == [52, 76.2, 60]
    assert notes.find_first_error(6) is None


def test_frequency_is_not_a_valid_pitch():
    assert "pitch 440, is outside MIDI 0 to 127" in gb.Notes.from_pitches([0], [1], [440]).find_first_error(6)


def test_negative_string_is_invalid_rather_than_unknown():
    notes = gb.Notes([0], [1], [-1], [3])
    assert notes.has_strings
    assert "is on no string" in notes.find_first_error(6)


def test_concatenation_keeps_the_columns_that_all_tables_have():
    plain, bent = gb.Notes([0], [1], [2], [3]), gb.Notes([1], [2], [4], [5], technique=[gb.Technique.BEND])
    for tables in ([plain, bent], [bent, plain]):
        notes = gb.Notes.concatenate(tables)
        assert (sorted(notes.fret.tolist()), notes.technique) == ([3, 5], None)
    assert gb.Notes.concatenate([bent, bent]).has(gb.Technique.BEND).all()
