"""Commands that teach the node the site's outcomes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cbir_node.cli import context
from cbir_node.cli.display import complain, progress, say, table
from cbir_node.errors import Refused

if TYPE_CHECKING:
    from cbir_node.services.node import Node

app = typer.Typer()
labels = typer.Typer(help="The outcomes of indexed cases.", no_args_is_help=True)
app.add_typer(labels, name="labels")
OneAnalysis = Annotated[str | None, typer.Option(help="Only the analysis with this name.")]


@labels.command("import")
def import_labels(
    file: Annotated[Path, typer.Argument(help="CSV or XLSX with `accession` or `study_uid`, and `label`.")],
) -> None:
    """Attach outcomes to cases. Name one of several findings by lobe, series and image, or x, y and z."""
    context.collect_garbage_seldom()
    from cbir_node.services.learning import labels

    result = labels.import_labels(context.node(), file)
    for line in result.unmatched:
        complain(line)
    say(f"Labelled {result.labelled} cases ({result.changed} new); {len(result.unmatched)} rows unmatched.")


@app.command()
def train(
    analysis: OneAnalysis = None,
    undo: Annotated[bool, typer.Option("--undo", help="Bring the previous model back instead.")] = False,
) -> None:
    """Fit models on the indexed cases. One goes live only if it is no worse on held-out patients."""
    from cbir_node.services.learning import training

    node = context.node()
    names = _with_cases(node, analysis)
    if undo:
        names = [name for name in names if training.is_trained(node, name)] or names[:1]
        if len(names) > 1:
            raise Refused(f"Say which model to bring back, with --analysis: {', '.join(names)}.")
        say(f"{names[0]}: model {training.undo_training(node, names[0])} is live again.")
        return
    results = list(progress((training.train(node, name) for name in names), len(names), "Training"))
    if not any(result.version for result in results):
        raise Refused(" ".join(f"{result.analysis}: {result.verdict}" for result in results))
    for result in results:
        figures = (
            f"{result.measure} {result.new_figure or 0:.3f}, against {result.current_figure or 0:.3f} before"
        )
        fitted = f" Model {result.version}: {figures}." if result.measure else ""
        say(f"{result.analysis}: {result.cases} cases, {result.labelled} labelled.{fitted} {result.verdict}")


@app.command()
def evaluate(
    analysis: OneAnalysis = None,
    page: Annotated[
        Path | None, typer.Option(help="Where the plots go. Default: evaluation.html in data_dir.")
    ] = None,
) -> None:
    """Measure precision and recall on the site's labelled cases, and how far a list's labels hold."""
    from cbir_node.cli import evaluation_page
    from cbir_node.services.learning import evaluation
    from cbir_node.services.learning.training import LEAST_PATIENTS

    node = context.node()
    names = _with_cases(node, analysis)
    results = list(
        filter(None, progress((evaluation.evaluate(node, name) for name in names), len(names), "Evaluating"))
    )
    if not results:
        raise Refused(
            f"Evaluation needs two categories and {LEAST_PATIENTS} labelled patients: `labels import`."
        )
    for result in results:
        title = f"{result.analysis}: {result.patients} labelled patients"
        say(table(evaluation_page.HEADERS, evaluation_page.rows(result), title))
    page = page or node.settings.data_dir / "evaluation.html"
    page.write_text(evaluation_page.page(results), encoding="utf-8")
    say(evaluation_page.METHOD, f"The plots are in {page}.")


def _with_cases(node: "Node", chosen: str | None) -> list[str]:
    from cbir_node.store.queries import cases

    if chosen is not None and chosen not in node.analyses:
        raise typer.BadParameter(f"choose one of {', '.join(node.analyses)}", param_hint="--analysis")
    with node.database.reading() as session:
        names = [chosen] if chosen else sorted(cases.count_searchable(session))
    if not names:
        raise Refused("The index is empty. Fill it with `index` or `crawl` first.")
    return names
