from typing import Any

import click

import guitarbench
from guitarbench.cli.common import DATA, DEVICE, LEAK, SPLITS, filter_unset_options, print_result, suggest_command


@click.command("train-baseline")
@click.argument("recipe", metavar="[MODEL_OR_RECIPE]", required=False)
@click.option("--data", metavar="DATA", multiple=True, help=f"{DATA} Repeat it to train on more.  [default: guitarset]")
@click.option("--test", metavar="DATA", multiple=True, help="Another dataset to score the models on.")
@click.option("--init", metavar="RUN", help="Start from this run's weights.")
@click.option("--out", metavar="RUN", help="A new directory, or a run to resume.  [default: under ./runs]")
@click.option("--split", metavar="NAME", help=f"{SPLITS}.  [default: the recipe's]")
@click.option("--folds", metavar="00,01", help="Only these folds.")
@click.option("--steps", type=int, help="Steps for each fold, instead of the recipe's length.")
@click.option("--seed", type=int, help="[default: the recipe's]")
@click.option(
    "--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Any recipe value, such as options.heads=2."
)
@click.option("--leak", is_flag=True, help=LEAK)
@click.option("--device", metavar="D", help=DEVICE)
@click.option("--jobs", type=int, help="Folds and runs at once.  [default: as many as the GPUs have room for, or 1]")
@click.option("--cluster", type=click.Choice(["slurm", "local"]), help="Submit the jobs through submitit.")
@click.option(
    "--cluster-option", "cluster_options", metavar="KEY=VALUE", multiple=True, help="Such as slurm_partition=gpu."
)
@click.option("--tensorboard", is_flag=True, help="Write the losses and scores for TensorBoard too.")
def command(**options: Any) -> None:
    """Train a published baseline on every fold, and score it. The same command resumes a killed run.

    MODEL_OR_RECIPE is tabcnn (the default), tab-estimator, fretnet, noodlegp, harmonic, another of the bundled recipes
    (a wrong name lists them), or a TOML file.
    """
    from guitarbench.reports.runs import format_published, format_ranking, format_scores

    run = guitarbench.train_baseline(**filter_unset_options(options))
    scored = [results for results in (run.results, *(test.results for test in run.tests)) if results]
    parts = [format_ranking(run.ranking)] if run.ranking else []
    parts += [format_scores(results, None if index else run.published) for index, results in enumerate(scored)]
    if options["test"] and run.results:
        parts.append(guitarbench.format_cross_dataset(run.tests))
    if not scored:
        parts += [f"The weights are in {run.folder}", *([format_published(run.published)] if run.published else [])]
    print_result("\n\n".join(parts))
    if run.results:
        suggest_command("score", *(directory / "predictions" for directory in run.runs))
    elif run.tests:
        suggest_command("score", run.tests[0].folder)
    else:
        suggest_command("predict", run.runs[0], "--data", "YOUR_DATASET")
