from guitarbench.formats.midi_writer import write_single_midi
from guitarbench.formats.registry import Format

# The `midi` format reads these files.
FORMAT = Format((".mid",), write=write_single_midi)
