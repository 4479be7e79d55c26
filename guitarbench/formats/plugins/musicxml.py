from guitarbench.formats.musicxml.reader import read_score
from guitarbench.formats.musicxml.writer import encode_musicxml
from guitarbench.formats.registry import Format

FORMAT = Format((".musicxml", ".mxl", ".xml"), encode_score=encode_musicxml, read_score=read_score)
