"""The input of the `harmonic` model: two spectra, then the comb fits."""

from guitarbench.features import partials
from guitarbench.features.feature import Feature, Section

SPECTRA = Section(len(partials.WINDOWS), partials.BIN_COUNT, partials.BINS_PER_SEMITONE)
FITS = Section(len(partials.INHARMONICITIES), len(partials.PITCHES), 1, is_spectrum=False)
FEATURE = Feature(
    partials.compute_partials, (partials.SIZE,), "db", partials.BINS_PER_SEMITONE, sections=(SPECTRA, FITS)
)
