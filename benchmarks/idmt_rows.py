"""Make the leaderboard's verified entries on IDMT-SMT-Guitar's `licks`, with the public commands and API only.

    guitarbench prepare guitarset && guitarbench prepare idmt
    pip install --no-deps basic-pitch==0.4.0 resampy && pip install onnxruntime pretty_midi
    python -m benchmarks.idmt_rows WORK_DIRECTORY [SYSTEM...]

Each step resumes. docs/publishing.md says which copies of the datasets the shipped entries were made from.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

import guitarbench as gb

CONDITIONS = ("phone", "room", "noise", "codec", "amplifier")
DATASETS = ("idmt", *(f"idmt-{condition}" for condition in CONDITIONS))
SPLIT = "licks"
SAMPLE_RATE = 22050
# Table 1 of its paper. IDMT-SMT-Guitar is not among them.
BASIC_PITCH_CORPORA = ("GuitarSet", "MAESTRO", "Slakh", "iKala", "MedleyDB")
BASIC_PITCH = {
    "paper": "Bittner et al. 2022",
    "code": "https://github.com/spotify/basic-pitch",
    "extra-data": ", ".join(BASIC_PITCH_CORPORA),
}
OWN_MODEL = {"paper": "none", "code": "guitarbench", "extra-data": "GuitarSet"}
SHORT_TRAINING = (
    "Not the paper's weights: the recipe {} trains for 3,000 steps of {} frames, under 15 minutes on one CPU core, on "
    "{{recording_count}} GuitarSet recordings and on audio rendered from GuitarSet's labels."
)
DECLARATIONS = {
    "basic-pitch": BASIC_PITCH | {"name": "Basic Pitch 0.4.0", "note": "Its ONNX model, with the default thresholds."},
    "basic-pitch-strings": BASIC_PITCH
    | {
        "name": "Basic Pitch + assign-strings",
        "note": "Strings from the bundled fingering model. It drops unplayable notes, which changes the pitch scores.",
    },
    "harmonic": OWN_MODEL
    | {"name": "Harmonic, guitarbench {version}", "extra-data": "GuitarSet, openly licensed note samples"}
    | {"note": "The bundled weights. Their development was evaluated on licks-dev: the same licks on another guitar."},
    "harmonic-0.1.0": OWN_MODEL
    | {"name": "Harmonic, guitarbench 0.1.0", "note": "The weights that were bundled with guitarbench 0.1.0."},
    "tabcnn-short": OWN_MODEL
    | {"name": "TabCNN, short training", "paper": "Wiggins and Kim 2019"}
    | {"note": SHORT_TRAINING.format("tabcnn-short", 128)},
    "fretnet-short": OWN_MODEL
    | {"name": "FretNet, short training", "paper": "Cwitkowitz et al. 2023"}
    | {"note": SHORT_TRAINING.format("fretnet-short", 64)},
}


def run_command(*args: object) -> None:
    subprocess.run([sys.executable, "-m", "guitarbench", *map(str, args)], check=True)


def predict_basic_pitch(output_directory: Path) -> None:
    """Write Basic Pitch's own CSV files, with its default settings, and a record for each condition."""
    import onnxruntime
    from basic_pitch import FilenameSuffix, build_icassp_2022_model_path
    from basic_pitch.inference import Model, predict_and_save

    model = Model(model_path := build_icassp_2022_model_path(FilenameSuffix.onnx))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    model.model = onnxruntime.InferenceSession(model_path, options)
    for name in DATASETS:
        dataset = gb.open_dataset(name)
        writer = gb.PredictionWriter(
            output_directory / name,
            model="basic-pitch",
            data=dataset,
            split=SPLIT,
            also_seen=[f"{corpus.lower()}/*" for corpus in BASIC_PITCH_CORPORA],
            audio_source=dataset.manifest.audio_source,
            settings={"model": "basic-pitch", "given_beats": False, "tuning_correction": False},
        )
        for track_id in writer.split.folds[0].test:
            if not (writer.folder / f"{track_id}_basic_pitch.csv").exists():
                with tempfile.TemporaryDirectory() as temp_directory:
                    path = Path(temp_directory, f"{track_id}.wav")
                    soundfile.write(path, dataset.waveform(track_id, SAMPLE_RATE), SAMPLE_RATE, "FLOAT")
                    outputs = {
                        "save_midi": False,
                        "sonify_midi": False,
                        "save_model_outputs": False,
                        "save_notes": True,
                    }
                    predict_and_save([path], writer.folder, model_or_model_path=model, **outputs)


def is_complete(directory: Path) -> bool:
    try:
        return len(gb.score_systems([directory])) == len(DATASETS)
    except gb.GuitarbenchError:
        return False


def predict_system(system: str, work_directory: Path, run: str | None) -> Path:
    output_directory = work_directory / system
    if system == "basic-pitch":
        predict_basic_pitch(output_directory)
    elif system == "basic-pitch-strings":
        pitch_directory = predict_system("basic-pitch", work_directory, None)
        for name in DATASETS:
            if not (output_directory / name).exists():
                run_command("assign-strings", pitch_directory / name, "--out", output_directory / name)
    elif not is_complete(output_directory):
        if run is None and system != "harmonic":
            run_command("train-baseline", system, "--out", run := str(work_directory / "runs" / system))
        run_command("predict", run or system, "--data", *DATASETS, "--split", SPLIT, "--out", output_directory)
    return output_directory


def submit_systems() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("systems", nargs="*", choices=list(DECLARATIONS))
    parser.add_argument("--run", help="A finished run to use for one system, as harmonic-0.1.0 requires.")
    arguments = parser.parse_args()
    run_command("degrade", DATASETS[0])
    values = {"version": gb.__version__, "recording_count": len(gb.open_dataset("guitarset").ids_with_audio)}
    for system in arguments.systems or [name for name in DECLARATIONS if name != "harmonic-0.1.0"]:
        predictions = predict_system(system, arguments.work_directory, arguments.run)
        flags = [f"--{key}={text.format(**values)}" for key, text in DECLARATIONS[system].items()]
        run_command("submit", predictions, "--no-given-tempo", *flags)


if __name__ == "__main__":
    submit_systems()
