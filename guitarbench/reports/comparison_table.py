"""The table of a paper: a row for each system, with the best scores in bold and significance marks."""

from collections.abc import Collection, Sequence

from guitarbench.errors import format_count
from guitarbench.reports.latex_text import Bold
from guitarbench.scoring.bootstrap import SAMPLES
from guitarbench.scoring.result import Result
from guitarbench.scoring.uncertainty import ALPHA

SIGNIFICANCE_MARK = "†"


def format_run_mean(result: Result, metric: str) -> str:
    """Format the mean with its standard deviation over training runs, if there are several."""
    if (mean := result.mean.get(metric)) is None:
        return "n/a"
    run_scores = result.get_run_scores(metric)
    return f"{mean:.3f} ± {run_scores.std(ddof=1):.3f}" if len(run_scores) > 1 else f"{mean:.3f}"


def build_system_rows(
    results: Sequence[Result], metrics: Sequence[str], marked: Collection[tuple[int, str]] = ()
) -> list[list[str]]:
    """Build a row for each of `results`, which must be comparable. `marked` contains (result index, metric) pairs."""
    rows = [[result.system] for result in results]
    for metric in metrics:
        # Scores that print the same are equally bold.
        scores = [result.mean.get(metric) for result in results]
        means = {index: round(score, 3) for index, score in enumerate(scores) if score is not None}
        for index, result in enumerate(results):
            mean, separator, deviation = format_run_mean(result, metric).partition(" ")
            cell = f"{mean}{SIGNIFICANCE_MARK if (index, metric) in marked else ''}{separator}{deviation}"
            rows[index].append(Bold(cell) if len(means) > 1 and means.get(index) == max(means.values()) else cell)
    return rows


def describe_runs(results: Sequence[Result]) -> list[str]:
    """Explain the deviations, with each system's number of runs."""
    runs = {
        f"{len(result.get_run_scores(result.metrics[0]))} {result.interval_covers[-1]} for {result.system}": None
        for result in results
        if len(result.interval_covers) > 1
    }
    return [f"± is the standard deviation over training runs: {', '.join(runs)}."] if runs else []


def describe_marks(meaning: str, test_count: int, samples: int = SAMPLES) -> str:
    note = f"The best score is highlighted. {SIGNIFICANCE_MARK} {meaning} at the {ALPHA:.0%} level, "
    note += f"with Holm's correction for {format_count(test_count, 'test')}."
    if 2 * test_count / (samples + 1) > ALPHA:
        note += f" With {samples:,} bootstrap samples, none can be significant: select fewer metrics."
    return note
