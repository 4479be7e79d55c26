"""EGDB: 240 electric guitar clips, each direct and through five amplifiers. Clips 216 to 240 test."""

from guitarbench.datasets.public.definition import EXCLUDED, Files, Item, Labels, PublicSet, match_files, pair_files
from guitarbench.errors import GuitarbenchError

BIBTEX = """@inproceedings{chen2022egdb,
  author = {Chen, Yu-Hua and Hsiao, Wen-Yi and Hsieh, Tsu-Kuang and Jang, Jyh-Shing Roger and Yang, Yi-Hsuan},
  title = {Towards Automatic Transcription of Polyphonic Electric Guitar Music: A New Dataset and a Multi-Loss
    {Transformer} Model},
  booktitle = {IEEE International Conference on Acoustics, Speech and Signal Processing (ICASSP)},
  pages = {786--790},
  year = {2022},
  url = {https://arxiv.org/abs/2202.09907}
}"""
MISMATCHED_CLIPS = (33, 40, 69, 116)
CLIPS = [str(number) for number in range(1, 241) if number not in MISMATCHED_CLIPS]
FIRST_TEST_CLIP = 216
TEST_TONES = ("JCjazz", "Plexi")


def get_attributes(track_id: str, tone: str) -> dict[str, str]:
    if int(track_id) in MISMATCHED_CLIPS:
        return EXCLUDED
    return {"part": "test" if int(track_id) >= FIRST_TEST_CLIP else "unused" if tone in TEST_TONES else "train"}


def find_items(files: Files, tone: str) -> list[Item]:
    labels = match_files(files, r"audio_label/(\d+)\.midi?")
    recordings = match_files(files, rf"audio_{tone}/(\d+)\.wav")
    return pair_files(labels, recordings, filter(labels.__contains__, CLIPS))


def read_labels(track_id: str, content: bytes | bytearray, location: str) -> Labels:
    """Assign strings by channel, from the high E: names are unreliable, and a silent string may have no track."""
    from guitarbench.datasets.public.midi_labels import read_midi_labels

    def get_string(name: str, channel: int | None) -> int:
        if channel not in range(6):
            raise GuitarbenchError(f"{location} has notes on channel {channel}, not 0 to 5. Replace the file.")
        return 5 - (channel or 0)

    return read_midi_labels(track_id, content, location, get_string)


DATASET = PublicSet(
    corpus="egdb",
    title="EGDB",
    description="EGDB, from a copy that you have fetched.",
    licence="none is stated",
    bibtex=BIBTEX,
    layout="audio_label and audio_DI, from the drive that its paper links to (Chen et al., ICASSP 2022)",
    audio=("DI", "Ftwin", "JCjazz", "Marshall", "Mesa", "Plexi"),
    caveat="Clips 33, 40, 69 and 116 are excluded: they are reported not to match their audio.",
    label_version=2,
    release="2022",
    get_track_ids=lambda: CLIPS,
    get_attributes=get_attributes,
    find_items=find_items,
    read_labels=read_labels,
)
