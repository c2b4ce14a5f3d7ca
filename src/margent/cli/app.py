"""The `margent` command. Each subcommand imports its work only when it runs, so that --help is quick."""

import json
import math
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import margent
from margent.cli.messages import plain_errors, tell

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Data = Annotated[Path, typer.Argument(help="CSV, TSV, Parquet or LIBSVM text, which may be compressed.")]
ModelFile = Annotated[Path, typer.Argument(help="A file that `margent fit -o` or `margent.save` wrote.")]
DeviceName = Annotated[str, typer.Option("--device", help="cpu or cuda.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


def _columns(meaning: str) -> Any:
    return typer.Option(metavar="COLUMN", help=f"{meaning} May be repeated.")


def _model(meaning: str, *names: str) -> Any:
    return typer.Option(*names, help=meaning, rich_help_panel="The model")


Cost = Annotated[float | None, _model("The cost of errors. Tuned unless given.", "-C")]
Gamma = Annotated[float | None, _model("The kernel's sharpness, on scaled features. Tuned unless given.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seeds the splits.")]
Report = Annotated[Path | None, typer.Option(help="Write the results as one HTML page.")]
Confidence = Annotated[Path | None, typer.Option(help="Write a GeoTIFF of each pixel's class probability.")]


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {key: _strict(own) for key, own in value.items()}
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _show(as_json: bool, facts: dict[str, Any], tables: Iterable[Any], notes: Iterable[str] = ()) -> None:
    if as_json:
        print(json.dumps(_strict(facts), indent=2, default=str))
    else:
        print("\n\n".join(filter(None, ["\n".join(notes), *(table.as_text() for table in tables)])))


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs dask.distributed: install margent with its `dask` extra.") from None
    from joblib import parallel_config

    with Client(address, timeout=10), parallel_config(backend="dask"):
        yield


def _version(is_asked: bool) -> None:
    if is_asked:
        print(f"margent {margent.__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Fast, exact support vector machines."""


@app.command()
def fit(
    data: Data,
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to predict.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Where to save the model.")] = None,
    test: Annotated[Path | None, typer.Option(help="Score on this file, and not on a fifth of DATA.")] = None,
    report: Report = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Keep its equal values together in every split.")
    ] = None,
    ignore: Annotated[list[str] | None, _columns("Leave it out.")] = None,
    categorical: Annotated[list[str] | None, _columns("Read it as categories.")] = None,
    numeric: Annotated[list[str] | None, _columns("Read it as numbers.")] = None,
    task: Annotated[str | None, _model("classification, regression or novelty. By default the target tells.")] = None,
    kernel: Annotated[str, _model("rbf, linear, poly, laplacian or sigmoid.")] = "rbf",
    C: Cost = None,
    gamma: Gamma = None,
    epsilon: Annotated[float | None, _model("For regression, the error that costs nothing.")] = None,
    degree: Annotated[int, _model("Of the poly kernel.")] = 3,
    nu: Annotated[float, _model("For novelty, the share of rows to call outliers.")] = 0.05,
    hard_margin: Annotated[
        bool, _model("Allow no training errors, or prove that impossible.", "--hard-margin")
    ] = False,
    probability: Annotated[bool, _model("Calibrate probabilities.", "--probability")] = False,
    class_weight: Annotated[str | None, _model("balanced, or LABEL=WEIGHT,LABEL=WEIGHT.")] = None,
    max_time: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Stop tuning then, and keep the best so far.")
    ] = None,
    seed: Seed = 0,
    device: DeviceName = "cpu",
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Spread the work over a Dask cluster.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Preprocess a table, tune a model, score it honestly, and fit it on all the rows."""
    with plain_errors(), _cluster(scheduler):
        from margent.formats.files import check_outputs

        check_outputs([output, report], [data, test])
        result = margent.fit_table(
            data, target, test=test, group=group, ignore=ignore or (), categorical=categorical or (),
            numeric=numeric or (), task=task, kernel=kernel, C=C, gamma=gamma, epsilon=epsilon, degree=degree, nu=nu,
            hard_margin=hard_margin, probability=probability, class_weight=class_weight, max_time=max_time,
            seed=seed, device=device, verbose=sys.stderr.isatty(),
        )  # fmt: skip
        if output:
            margent.save(result.model, output)
        if report:
            margent.write_report(result, report)
        _show(as_json, result.to_dict(), result.tables(), result.notes)
        tell(f"\nSaved the model as {output}." if output else "\nThe model was not saved: -o FILE does that.")


@app.command("map")
def map_(
    scene: Annotated[list[Path], typer.Argument(help="A raster that GDAL reads, or one for each band.")],
    labels: Annotated[Path, typer.Option(help="Polygons, points or a label raster.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The map, a GeoTIFF.")],
    field: Annotated[str | None, typer.Option(help="The field that holds each shape's class.")] = None,
    bands: Annotated[str | None, typer.Option(help="Such as 1-5,7. By default, all.")] = None,
    spatial: Annotated[int, typer.Option(help="Add the mean of a neighbourhood of this side, such as 5.")] = 1,
    split: Annotated[str, typer.Option(help="spatial, or random:SHARE to train on that share of pixels.")] = "spatial",
    model: Annotated[Path | None, typer.Option(help="Save the model, to map other scenes with.")] = None,
    confidence: Confidence = None,
    report: Report = None,
    C: Cost = None,
    gamma: Gamma = None,
    max_pixels: Annotated[int, typer.Option(help="The most labelled pixels to use.")] = 30_000,
    seed: Seed = 0,
    device: DeviceName = "cpu",
    as_json: AsJson = False,
) -> None:
    """Make a land-cover map from a scene and labelled areas, with an honest accuracy."""
    with plain_errors():
        result = margent.map_scene(
            scene, labels, output, field=field, bands=bands, spatial=spatial, split=split, model=model,
            confidence=confidence, report=report, C=C, gamma=gamma, max_pixels=max_pixels, seed=seed, device=device,
            verbose=sys.stderr.isatty(),
        )  # fmt: skip
        _show(as_json, result.to_dict(), result.tables(), result.notes)
        tell(f"\nWrote the map as {output}.")


@app.command()
def predict(
    model: ModelFile,
    data: Annotated[list[Path], typer.Argument(help="A table; or a scene, for a model from `margent map`.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="For a table, standard output by default.")
    ] = None,
    scores: Annotated[bool, typer.Option("--scores", help="Add the decision scores.")] = False,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Add each class's probability.")] = False,
    keep: Annotated[list[str] | None, _columns("Copy it from DATA.")] = None,
    confidence: Confidence = None,
    device: DeviceName = "cpu",
) -> None:
    """Write CSV with a prediction for each row, or the map of a scene."""
    with plain_errors():
        from margent.formats.files import check_outputs
        from margent.workflows.models import on_device

        check_outputs([output, confidence], [model, *data])
        fitted = on_device(model, device)
        if isinstance(fitted, margent.SceneModel):
            if output is None or scores or probabilities or keep:
                raise ValueError("A scene's map needs -o FILE, and takes --confidence but none of a table's options.")
            margent.predict_scene(fitted, data, output, confidence=confidence, verbose=sys.stderr.isatty())
            return
        if len(data) > 1 or confidence:
            raise ValueError("This model takes one table. Several files and --confidence are for scenes.")
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(encoding="utf-8")
        options: dict[str, Any] = {"scores": scores, "probabilities": probabilities, "keep": keep or ()}
        for note in margent.predict_table(fitted, data[0], output or sys.stdout, **options):
            tell(note)


@app.command()
def evaluate(
    model: ModelFile,
    data: Data,
    target: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="If not the one that the model was fitted on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Score a model on a table that has the answers."""
    with plain_errors():
        scores, notes = margent.evaluate_table(model, data, target)
        _show(as_json, {"scores": scores.to_dict(), "notes": notes}, scores.tables("Scores"), notes)


@app.command()
def inspect(model: ModelFile, as_json: AsJson = False) -> None:
    """Show what a model is, with its margin and its certificate."""
    with plain_errors():
        from margent.workflows.describe import describe, description_tables

        facts = describe(model)
        _show(as_json, facts, description_tables(facts))


@app.command()
def export(
    model: ModelFile,
    format: Annotated[str, typer.Option(help="onnx or libsvm.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, MODEL with the format as its suffix.")
    ] = None,
) -> None:
    """Write a model for other software."""
    with plain_errors():
        for path in margent.export(model, output or model.with_suffix(f".{format}"), format):
            tell(f"Wrote {path}.")
