"""Guitar-TECHS: chords, scales and techniques by players P1 and P2, who train, and music by P3, who tests."""

from guitarbench.datasets.public.definition import Download, Files, Item, Labels, PublicSet, match_files, pair_files
from guitarbench.errors import GuitarbenchError

BIBTEX = """@inproceedings{guitar-techs,
  author = {Pedroza, Hegel and Abreu, Wallace and Corey, Ryan M. and Roman, Iran R.},
  title = {{Guitar-TECHS}: An Electric Guitar Dataset Covering Techniques, Musical Excerpts, Chords and Scales Using a
    Diverse Array of Hardware},
  booktitle = {IEEE International Conference on Acoustics, Speech and Signal Processing (ICASSP)},
  pages = {1--5},
  year = {2025},
  doi = {10.1109/ICASSP49660.2025.10887996},
  note = {Dataset: Zenodo record 14963133}
}"""
DOWNLOADS = (
    Download("P1_chords.zip", 981_741_162, "be9ef8bbdceb1912d565254e607a6d94"),
    Download("P1_scales.zip", 453_349_723, "9c0b98e8fb42a522df727ea8bf545e4f"),
    Download("P1_singlenotes.zip", 108_626_613, "ca0c4674dde3805574685a313f7c39eb"),
    Download("P1_techniques.zip", 326_280_863, "18634a41a6db5a8de10d07eb3122a872"),
    Download("P2_chords.zip", 1_150_819_056, "eb6f74dd19162237189281688ad7ad2e"),
    Download("P2_scales.zip", 471_254_783, "96664853872f51e5f8aa4447313b7cf5"),
    Download("P2_singlenotes.zip", 116_133_457, "40fbf03d8b04bb2cf42df20f36dc2254"),
    Download("P2_techniques.zip", 395_839_610, "f4189251ce50be25f06a173b2c2bba00"),
    Download("P3_music.zip", 129_505_089, "071ba80aecf00f4a31fbd167b3f22198"),
)
TEST_IDS = [f"P3_music_{number:02}" for number in range(1, 13)]
# Channels are unreliable: some takes have every string on the first.
STRING_OF_NAME = {name: string for string, name in enumerate("EADGBe")}
PART_PATTERN = r"(P\d_[A-Za-z]+)"


def get_attributes(track_id: str, audio: str) -> dict[str, str]:
    player, content, _ = track_id.split("_", 2)
    return {"player": player, "content": content, "part": "test" if player == "P3" else "train"}


def find_items(files: Files, audio: str) -> list[Item]:
    labels = match_files(files, rf"{PART_PATTERN}/midi/midi_([^/]+)\.mid", r"\1_\2")
    return pair_files(
        labels, match_files(files, rf"{PART_PATTERN}/audio/{audio}/{audio}_([^/]+)\.wav", r"\1_\2"), labels
    )


def read_labels(track_id: str, content: bytes | bytearray, location: str) -> Labels:
    from guitarbench.datasets.public.midi_labels import read_midi_labels

    def get_string(name: str, channel: int | None) -> int:
        if name.strip() not in STRING_OF_NAME:
            raise GuitarbenchError(f"{location} has notes in a track called {name!r}. Name it e, B, G, D, A or E.")
        return STRING_OF_NAME[name.strip()]

    return read_midi_labels(track_id, content, location, get_string)


DATASET = PublicSet(
    corpus="guitar-techs",
    title="Guitar-TECHS",
    description="Guitar-TECHS (CC BY 4.0; a download of 4.1 GB).",
    licence="CC BY 4.0",
    bibtex=BIBTEX,
    zenodo=14963133,
    release="14963133",
    downloads=DOWNLOADS,
    label_version=2,
    label_suffix=".mid",
    layout="zips or directories such as P3_music",
    audio=("directinput", "micamp"),
    caveat="Its authors warn of up to 100 ms between labels and audio, twice what onset scores allow.",
    get_track_ids=lambda: TEST_IDS,
    has_all_ids=False,
    get_attributes=get_attributes,
    find_items=find_items,
    read_labels=read_labels,
)
