site_name: guitarbench
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Guides:
      - datasets.md
      - record-a-test-set.md
      - own-dataset.md
      - training.md
      - gpu.md
      - own-model.md
      - robustness.md
      - reports.md
      - publishing.md
      - transcribe.md
      - fingering.md
      - extending.md
      - architecture.md
  - Reference:
      - glossary.md
      - protocols.md
      - baselines.md
      - harmonic.md
      - synthesis.md
      - Leaderboard: leaderboard.md
      - cli.md
      - api.md
      - notation-formats.md
      - formats.md
      - audio.md
      - speed.md
