"""Options that the commands share, in groups."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Data = Annotated[Path, typer.Argument(help="A file of vectors or texts, or a quoted pattern such as 'part-*.parquet'.")]
Queries = Annotated[Path | None, typer.Argument(help="Another. Without it, the data is searched against itself.")]
Output = Annotated[
    Path | None,
    typer.Option("--output", "-o", help="Write to this .csv, .tsv, .xlsx, .parquet, .arrow or .jsonl file."),
]

_reading = functools.partial(typer.Option, rich_help_panel="Reading")
_measuring = functools.partial(typer.Option, rich_help_panel="Measuring")
_scaling = functools.partial(typer.Option, rich_help_panel="Large data")

_PROGRAM_BYTES = 300_000_000  # Python, the libraries and the compiled code

Device = Annotated[str | None, _scaling(help="cuda, or one such as cuda:1, to run on a GPU.")]
Scheduler = Annotated[str | None, _scaling(help="Run on the Dask cluster at this address, such as tcp://HOST:8786.")]
VectorColumns = Annotated[
    str | None, _reading(help="The vectors' column or array, or columns such as a,b or a:z or 'x*'.")
]
IdColumn = Annotated[str | None, _reading(help="The ids' column, if it is not called id.")]
DecimalMark = Annotated[Literal[".", ","] | None, _reading(help="The decimal mark, where 1,234 could be either.")]
HasHeader = Annotated[bool | None, _reading(help="Whether the first row holds names, where it could be either.")]


@dataclasses.dataclass(frozen=True)
class Reading:
    vector: VectorColumns = None
    id: IdColumn = None
    text: Annotated[str | None, _reading(help="Compare the texts in this column, by TF-IDF.")] = None
    model: Annotated[str | None, _reading(help="Embed texts with this sentence-transformers model instead.")] = None
    decimal: DecimalMark = None
    header: HasHeader = None
    verbose: Annotated[bool, _reading("--verbose", "-v", help="Say how the search is run.")] = False


@dataclasses.dataclass(frozen=True)
class Measuring:
    metric: Annotated[
        str | None,
        _measuring(
            "--metric", "-m", help="cosine, dot, euclidean, manhattan, chebyshev or minkowski. Only text has a default."
        ),
    ] = None
    p: Annotated[float | None, _measuring("--p", help="The exponent, for --metric minkowski.")] = None
    clip: Annotated[
        tuple[float, float] | None, _measuring(help="Clip columns at these quantiles, such as 0.01 0.99.")
    ] = None
    center: Annotated[Literal["rows", "columns"] | None, _measuring(help="Subtract their means.")] = None
    scale: Annotated[Literal["zscore", "minmax"] | None, _measuring(help="Give columns a common scale.")] = None
    group: Annotated[
        list[str] | None,
        _measuring(help="COLUMNS=WEIGHT: these columns' share of the distance. Repeat it for each group."),
    ] = None


@dataclasses.dataclass(frozen=True)
class Threshold:
    max_distance: Annotated[float | None, _measuring(help="The threshold, which is inclusive.")] = None
    min_similarity: Annotated[float | None, _measuring(help="The threshold, as a similarity.")] = None

    def __post_init__(self) -> None:
        if (self.max_distance is None) == (self.min_similarity is None):
            raise ValueError("give either --max-distance or --min-similarity; `gougu thresholds` helps to choose one")


RatingsFile = Annotated[Path, typer.Argument(help="A table of users and items, and perhaps ratings and times.")]
SIMILARITIES = "cosine, pearson, adjusted_cosine, pearson_baseline, euclidean, msd, jaccard or ease."

_modelling = functools.partial(typer.Option, rich_help_panel="Model")


@dataclasses.dataclass(frozen=True)
class RatingColumns:
    user_column: Annotated[str | None, _reading(help="Its name, or its position from 0.")] = None
    item_column: Annotated[str | None, _reading(help="Likewise.")] = None
    rating_column: Annotated[str | None, _reading(help="Likewise.")] = None
    time_column: Annotated[str | None, _reading(help="Likewise.")] = None
    decimal: DecimalMark = None
    header: HasHeader = None


@dataclasses.dataclass(frozen=True)
class Modelling:
    by: Annotated[Literal["user", "item"] | None, _modelling(help="Whose neighbours are found.")] = None
    neighbors: Annotated[int | None, _modelling(min=1, help="How many.")] = None
    missing: Annotated[Literal["skip", "zero", "mean"] | None, _modelling(help="What a missing rating is.")] = None
    min_overlap: Annotated[int | None, _modelling(min=1, help="The fewest ratings that neighbours share.")] = None
    shrinkage: Annotated[float | None, _modelling(min=0, help="The overlap at which a similarity is halved.")] = None
    center: Annotated[Literal["mean", "zscore", "baseline"] | None, _modelling(help="Even out raters.")] = None
    clip: Annotated[tuple[float, float] | None, _modelling(help="The lowest and the highest rating.")] = None
    binary: Annotated[bool | None, _modelling("--binary", help="Rank by who has seen what, not by ratings.")] = None


@dataclasses.dataclass(frozen=True)
class Diagnosing:
    metric: Annotated[str | None, _measuring("--metric", "-m", help="The one that you believe the search uses.")] = None
    p: Annotated[float | None, _measuring("--p", help="The exponent, for --metric minkowski.")] = None
    model: Annotated[str | None, _measuring(help="The name or folder of the model that made the vectors.")] = None
    trained_for: Annotated[str | None, _measuring(help="The metric that the vectors are meant for.")] = None
    sample: Annotated[int, _measuring(min=1, help="On how many queries harm is measured.")] = 300
    vector: VectorColumns = None
    id: IdColumn = None
    text: Annotated[str | None, _reading(help="The column of the texts that were embedded.")] = None
    decimal: DecimalMark = None
    header: HasHeader = None


@dataclasses.dataclass(frozen=True)
class Scaling:
    memory: Annotated[str | None, _scaling(help="Stream the data, in this much memory, such as 2GB.")] = None
    scheduler: Scheduler = None

    def resources(self) -> tuple[int | None, Any]:
        """The budget that is left beside the program itself, and a Dask client."""
        from gougu.backends import budget, runners

        cap = None if self.memory is None else budget.as_bytes("--memory", self.memory)
        return cap and max(cap - _PROGRAM_BYTES, cap // 4, 1000), None if self.scheduler is None else runners.connect(
            self.scheduler
        )


_GROUPS = Scaling, Reading, Measuring, Threshold, RatingColumns, Modelling, Diagnosing


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer each field of a parameter that is one of the groups above as an option of its own."""
    own = inspect.signature(command).parameters.values()
    groups = {each.name: each.annotation for each in own if each.annotation in _GROUPS}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**given: Any) -> None:
        built = {name: group(**{field: given.pop(field) for field in fields[name]}) for name, group in groups.items()}
        command(**given, **built)

    flat = [part for each in own for part in (fields[each.name].values() if each.name in groups else [each])]
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
