"""EGSet12: twelve electric guitar solos, for testing only. They have a tempo, and no beats."""

from guitarbench.datasets.public.definition import Download, Files, Item, Labels, PublicSet, match_files, pair_files

BIBTEX = """@inproceedings{egset12,
  author = {Pedroza, Hegel and Abreu, Wallace and Corey, Ryan M. and Roman, Iran R.},
  title = {Leveraging Real Electric Guitar Tones and Effects to Improve Robustness in Guitar Tablature Transcription
    Modeling},
  booktitle = {Proceedings of the 27th International Conference on Digital Audio Effects (DAFx)},
  year = {2024},
  url = {https://arxiv.org/abs/2405.14679},
  note = {Dataset: {EGSet12}, Zenodo record 11406378}
}"""
TRACK_IDS = [f"{number:02}" for number in range(1, 13)]
DOWNLOADS = (
    Download("01.jams", 52_172, "083c7dae8e6556c20b9a2d762e2c977f", "annotation"),
    Download("01.wav", 8_640_044, "2eb739c5fb73e6327bb47267afe3eddf", "electric"),
    Download("02.jams", 120_087, "848f984b17b261a65585e25fba977a33", "annotation"),
    Download("02.wav", 8_886_896, "69b8701ea9a81428a6346e0d3d4b9b85", "electric"),
    Download("03.jams", 45_984, "721ec50f570892f9cfa88fb1e22a6113", "annotation"),
    Download("03.wav", 10_368_044, "28141f17e46399553c52f5ed27bc10e2", "electric"),
    Download("04.jams", 86_938, "87426719ac4353d73e1af09970c31eb1", "annotation"),
    Download("04.wav", 8_797_130, "6fe2f6f915953e8ae28b8a84a7677d0f", "electric"),
    Download("05.jams", 56_724, "c5c2fd376031177e87a3eb4ad12d220c", "annotation"),
    Download("05.wav", 9_600_044, "3435348c2b6702524dade471be70e4eb", "electric"),
    Download("06.jams", 186_045, "5ababdcf7741400dc93768334f6c899d", "annotation"),
    Download("06.wav", 8_723_924, "9f7ead382f373259b466ccd1884ed173", "electric"),
    Download("07.jams", 38_330, "e693844f4b46fd3831c7c4ee0a2c3aa8", "annotation"),
    Download("07.wav", 8_755_244, "77f752ab3e7a5c606a21ac7b0df4fa1c", "electric"),
    Download("08.jams", 48_855, "513e00c522d53adac0ed9966a5b4c8cd", "annotation"),
    Download("08.wav", 9_169_016, "a59f373c00b8a327b37ce28f6601404c", "electric"),
    Download("09.jams", 49_728, "9f08cae003c6c3d9dc745c2e319496d4", "annotation"),
    Download("09.wav", 8_730_980, "593aec1394a905a0c8b255a847f54139", "electric"),
    Download("10.jams", 42_653, "8cbf70e1b086f4a8fe5cac79572635ae", "annotation"),
    Download("10.wav", 8_730_980, "123818ef1020102252192d9e7a231e07", "electric"),
    Download("11.jams", 57_003, "f392b5bba5f3b99866bba91cb4d35a9a", "annotation"),
    Download("11.wav", 9_032_774, "4bbaecaaa3e58bef6bb15a6cd0979fe2", "electric"),
    Download("12.jams", 47_846, "21217bda094eb8f29edfd1ed2f23ba45", "annotation"),
    Download("12.wav", 6_702_584, "e1ee73508f37d5c28c69877a588665d2", "electric"),
)


def find_items(files: Files, audio: str) -> list[Item]:
    recordings = {} if audio == "none" else match_files(files, r"(\d\d)\.wav")
    return pair_files(match_files(files, r"(\d\d)\.jams"), recordings, TRACK_IDS)


def read_labels(track_id: str, content: bytes | bytearray, location: str) -> Labels:
    from guitarbench.formats.jams import parse_jams

    return parse_jams(content, track_id=track_id, location=location)


DATASET = PublicSet(
    corpus="egset12",
    title="EGSet12",
    description="EGSet12: electric solos, for testing only (CC BY 4.0).",
    licence="CC BY 4.0",
    bibtex=BIBTEX,
    zenodo=11406378,
    release="11406378",
    downloads=DOWNLOADS,
    layout="01.jams and 01.wav to 12.jams and 12.wav",
    audio=("electric",),
    get_track_ids=lambda: TRACK_IDS,
    get_checksums=lambda track_id: {file.contents: file.md5 for file in DOWNLOADS if file.name[:2] == track_id},
    get_attributes=lambda track_id, audio: {"part": "test"},
    find_items=find_items,
    read_labels=read_labels,
)
