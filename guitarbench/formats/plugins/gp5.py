from guitarbench.formats.guitarpro.reader import GUITAR_PRO_SUFFIXES, read_score
from guitarbench.formats.guitarpro.writer import encode_gp5
from guitarbench.formats.registry import Format

FORMAT = Format(GUITAR_PRO_SUFFIXES, encode_score=encode_gp5, read_score=read_score)
