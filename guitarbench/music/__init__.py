"""Notes, the fretboard and meter. Nothing here reads or writes files."""
