"""The CQT in decibels, from 0 at 80 dB below the recording's peak to 1 at the peak."""

from guitarbench.features.definitions import cqt

FEATURE = cqt.FEATURE._replace(scale="db", is_peak_relative=True)
