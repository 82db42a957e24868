"""`ivfkit rank`."""

from collections.abc import Callable, Sequence
from typing import Any

from ivfkit.domain.options import AnyPath
from ivfkit.io.tables.reader import ColumnMap
from ivfkit.ranking.inputs.loader import InputOptions, group_models_by_role, load_embryos
from ivfkit.ranking.inputs.sources import AnalysisOptions, classify_sources
from ivfkit.ranking.outcomes.serialization import load_embryo_model
from ivfkit.ranking.policy import Policy, load_policy
from ivfkit.ranking.ranker import rank_embryos
from ivfkit.ranking.results import Ranking


def rank(
    *sources: Any,
    policy: AnyPath | Policy | None = None,
    model: AnyPath | Sequence[AnyPath] | None = None,
    best: str | None = None,
    pixel_size_um: float | None = None,
    times: AnyPath | None = None,
    interval: float | None = None,
    start: float | None = None,
    sheet: str | int | None = None,
    columns: ColumnMap | None = None,
    skip_bad_rows: bool = False,
    pictures: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> Ranking:
    """Return each patient's embryos, best first, each with its reason.

    `sources` are tables (files, frames or lists of dicts), images, recordings, folders of them and
    results of `grade` or `annotate`. Each folder is a patient of its own, named after it. `model`
    is a grader, a stager, an embryo outcome model or a list of one of each. `best` is the better
    end of a grader's own scale. `pictures` keeps what the report needs.
    """
    ranking_policy, models = load_policy(policy), group_models_by_role(model)
    outcome_model = load_embryo_model(models["outcome"]) if "outcome" in models else None
    analysis = AnalysisOptions(
        grader=models.get("grader"),
        stager=models.get("stager"),
        pixel_size_um=pixel_size_um,
        pictures=pictures,
        clock={"times": times, "interval": interval, "start": start},
        progress=progress,
    )
    options = InputOptions(sheet=sheet, columns=columns, skip_bad_rows=skip_bad_rows, best=best)
    frame, media, table = load_embryos(
        classify_sources(sources), ranking_policy, outcome_model, analysis, options
    )
    rows = rank_embryos(
        frame,
        ranking_policy,
        media,
        outcome_model,
        table.name,
        unread_columns=table.unread_columns,
        unread_files=table.unread_files,
    )
    return Ranking(
        rows,
        ranking_policy,
        outcome_model.metadata if outcome_model else None,
        table.notes,
        table.bad_cells,
    )
