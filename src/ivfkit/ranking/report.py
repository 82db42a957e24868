"""Rendering of a ranking as an HTML page, a document and a data frame."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby

import polars as pl

from ivfkit.domain.estimate import Estimate, flatten_estimate
from ivfkit.domain.genetics import RESULT_LEVELS
from ivfkit.ranking.outcomes.targets import OutcomeTarget
from ivfkit.ranking.policy import load_policy
from ivfkit.ranking.results import RankedEmbryo, Ranking, RankingStatus
from ivfkit.reports.document import Block, Caution, Document, Figure, Heading, Paragraph, Table
from ivfkit.reports.embedded_images import render_image_row, to_data_url

SYNTHETIC_CAUTION = "Synthetic images, drawn by the program. They support no clinical claim."
TIMINGS_CAUTION = "Times from recordings are automatic proposals. Check those that decide a rank."
MAX_LISTED_EMBRYOS = 1_000
UNRANKED_HEADINGS = {
    RankingStatus.UNASSESSED: "Unassessed: a person must look",
    RankingStatus.INELIGIBLE: "Ineligible",
}
_SAFEGUARDS_TEXT = (
    "Only what a person entered makes an embryo ineligible. Unless the policy says otherwise, "
    "euploid embryos come before untested ones and those before mosaics, and 2PN before the rest."
)
_RANGES_TEXT = (
    "A proposed grade such as 3-4 or A/B means that the image does not separate the two. Proposed "
    "values separate embryos only where their ranges do not overlap. The rest tie."
)
_SCORES_TEXT = (
    "Images are ordered by the grader's score, so two embryos of one grade can differ. Scores that "
    "the grader cannot separate tie."
)
_OWN_SCALE_TEXT = (
    "On the lab's own scale each image has a position between the two ends, so two embryos of one "
    "grade can differ. Positions that lie within their uncertainty of each other tie."
)


def render_cohort_html(rows: Sequence[RankedEmbryo], *, synthetic: bool = False) -> str:
    """Return a self-contained page, with images if `rows` were ranked with `pictures=True`."""
    from ivfkit.reports.html import render_template

    ranking = _to_ranking(rows)
    gradings = [row.grading for row in rows if row.grading]
    legend, status_labels = [], {}
    if gradings:
        from ivfkit.grading.report import STATUS_LABELS
        from ivfkit.imaging.overlays import LEGEND

        legend, status_labels = list(LEGEND.values()), STATUS_LABELS
    cohorts = [
        {
            "patient": patient,
            **{
                status.value: [row for row in embryos if row.status is status]
                for status in RankingStatus
            },
            "has_images": any(row.grading or row.annotation for row in embryos),
            "span_px": _compute_common_span_px(embryos),
            "cumulative_text": _describe_cumulative_chance(embryos, ranking),
        }
        for patient, embryos in _group_by_patient(rows)
    ]
    return render_template(
        "cohort.html",
        title=f"Embryo cohort: {cohorts[0]['patient']}" if len(cohorts) == 1 else "Embryo cohorts",
        cohorts=cohorts,
        synthetic=SYNTHETIC_CAUTION if synthetic else None,
        cautions=_list_cautions(ranking),
        method=list(_describe_method(ranking)),
        model=ranking.model,
        legend=legend,
        status_labels=status_labels,
        models=sorted({grading.model for grading in gradings}),
        to_data_url=to_data_url,
        format_percent=format_percent,
    )


def build_cohort_document(rows: Sequence[RankedEmbryo], *, synthetic: bool = False) -> Document:
    """Return a document of whole cohorts, truncated after `MAX_LISTED_EMBRYOS` embryos."""
    ranking, listed_count = _to_ranking(rows), 0
    blocks: list[Block] = [Caution(SYNTHETIC_CAUTION)] if synthetic else []
    for patient, embryos in _group_by_patient(rows):
        if listed_count >= MAX_LISTED_EMBRYOS:
            remainder = f"{len(rows) - listed_count:,} more embryos are not listed."
            blocks.append(Caution(f"{remainder} CSV, XLSX, JSON and HTML have them all."))
            break
        blocks += [Heading(f"Patient {patient}"), *_build_cohort_blocks(embryos, ranking)]
        listed_count += len(embryos)
    closing: list[Block] = [
        *map(Paragraph, _describe_method(ranking)),
        *map(Caution, _list_cautions(ranking)),
    ]
    return Document("Embryo cohort", [*blocks, *closing])


def build_cohort_frame(rows: Sequence[RankedEmbryo]) -> pl.DataFrame:
    """Return the ranking's columns, then those of `grade` if any of `rows` has an image."""
    names = ["patient", "embryo", "status", "rank", "reason"]
    names += ["stage", "grade", "graded_by", "policy_class"]
    names += ["cycle"] if any(row.cycle for row in rows) else []
    columns: dict[str, list[object]] = {
        name: [getattr(row, name) for row in rows] for name in names
    }
    columns["status"] = [row.status.value for row in rows]
    for name in ("tied_with", "flags", "missing"):
        columns[name] = ["; ".join(getattr(row, name)) or None for row in rows]
    if _to_ranking(rows).model:
        for name in ("policy_rank", "model_rank", "disagreement"):
            columns[name] = [getattr(row, name) for row in rows]
        for name in ("chance", "cumulative"):
            estimates = [flatten_estimate(name, getattr(row, name)) for row in rows]
            columns |= {key: [parts[key] for parts in estimates] for key in estimates[0]}
    frame = pl.DataFrame(columns)
    optional: dict[str, list[str | None]] = {}
    for name in (*RESULT_LEVELS, "karyotype", "unread_columns", "unread_files"):
        if any(values := [getattr(row, name) for row in rows]):
            optional[name] = [v if isinstance(v, str | None) else "; ".join(v) for v in values]
    if not any(row.grading for row in rows):
        return frame.hstack(pl.DataFrame(optional))
    from ivfkit.grading.report import build_grade_row

    # Where a person entered the grade, the parts of the proposed one would read as parts of it.
    entered = dict.fromkeys(("expansion", "icm", "te"))
    grade_rows = [
        build_grade_row(row.grading) | (entered if row.graded_by == "person" else {})
        if row.grading
        else {"image": None}
        for row in rows
    ]
    grades = pl.DataFrame(grade_rows, infer_schema_length=None).drop(names, strict=False)
    return frame.hstack(grades).hstack(pl.DataFrame(optional))


def format_percent(chance: Estimate | None) -> str:
    return "" if chance is None else f"{chance:.0%}"


def _to_ranking(rows: Sequence[RankedEmbryo]) -> Ranking:
    return rows if isinstance(rows, Ranking) else Ranking(rows, load_policy())


def _build_cohort_blocks(embryos: Sequence[RankedEmbryo], ranking: Ranking) -> Iterator[Block]:
    if ranked := [row for row in embryos if row.rank]:
        model_headers = ("By policy", "By model", "Cumulative") if ranking.model else ()
        lines = [
            (
                f"{row.rank} (tie)" if row.tied_with else str(row.rank),
                row.embryo,
                row.grade or "",
                *(str(row.policy_rank), str(row.model_rank or ""), format_percent(row.cumulative))[
                    : len(model_headers)
                ],
                row.reason,
            )
            for row in ranked
        ]
        yield Table(("Rank", "Embryo", "Grade", *model_headers, "Reason"), lines)
    if cumulative_text := _describe_cumulative_chance(embryos, ranking):
        yield Paragraph(cumulative_text)
    for status, caption in UNRANKED_HEADINGS.items():
        if unranked := [(row.embryo, row.reason) for row in embryos if row.status is status]:
            yield Table(("Embryo", "Reason"), unranked, caption)
    for row in embryos:
        if row.grading and (pictures := row.grading.pictures):
            caption = f"{row.embryo}: {row.grade if row.rank and row.grade else row.status}"
            jpegs = [jpeg for jpeg in (pictures.plain, pictures.overlay) if jpeg]
            yield Figure(row.embryo, caption, partial(render_image_row, jpegs, 160))


def _describe_cumulative_chance(embryos: Sequence[RankedEmbryo], ranking: Ranking) -> str | None:
    totals = [row.cumulative for row in embryos if row.cumulative]
    if not totals or ranking.model is None:
        return None
    target, count = ranking.model.target, len(totals)
    subject = (
        f"the {count} embryos that have a chance"
        if count > 1
        else "the one embryo that has a chance"
    )
    manner = (
        ", transferred one at a time in this order" if target.needs_transfer and count > 1 else ""
    )
    chance = format_percent(totals[-1])
    return f"Cumulative chance of {target.description} from {subject}{manner}: {chance}."


def _describe_method(ranking: Ranking) -> Iterator[str]:
    policy, model = ranking.policy, ranking.model
    steps = ", then ".join(" or ".join(step.columns) for step in policy.step)
    yield f"Policy: {policy.name}. {policy.description or f'It compares {steps}.'}"
    yield f"{_SAFEGUARDS_TEXT} A missing value is not compared, and is flagged."
    if any(row.grading and row.grading.scale for row in ranking):
        yield _OWN_SCALE_TEXT
    elif any(row.grading and row.grading.score is not None for row in ranking):
        yield _SCORES_TEXT
    elif any(row.grading or row.annotation for row in ranking):
        yield _RANGES_TEXT
    if model:
        cutoff = "" if model.as_of is None else f" from what is known at {model.as_of:g} h"
        role = (
            "It orders the embryos after PGT and pronuclei, where it applies to them. Neither "
            "a blank nor a worse grade raises a rank, even where it raises the chance shown"
            if model.orders and model.target is not OutcomeTarget.EUPLOID
            else "The order is the policy's"
        )
        yield (
            f"The model predicts {model.target.description}{cutoff}. It was fitted on "
            f"{model.embryos:,} embryos of {model.patients:,} patients, with a held-out AUC of "
            f"{model.auc:.2f}. {role}."
        )


def _list_cautions(ranking: Ranking) -> list[str]:
    cautions = []
    if proposed := [row.grading for row in ranking if row.grading and row.graded_by != "person"]:
        from ivfkit.grading.report import select_grade_caution

        cautions.append(select_grade_caution(proposed))
    if any(row.annotation for row in ranking):
        cautions.append(TIMINGS_CAUTION)
    return [*cautions, *ranking.cautions]


def _group_by_patient(rows: Sequence[RankedEmbryo]) -> Iterator[tuple[str, list[RankedEmbryo]]]:
    return ((patient, list(group)) for patient, group in groupby(rows, lambda row: row.patient))


def _compute_common_span_px(rows: Sequence[RankedEmbryo]) -> float | None:
    """Return one display span if all images have the same size, and so probably one camera."""
    pictures = [p for row in rows if row.grading and (p := row.grading.pictures) and p.overlay]
    return max(p.span_px for p in pictures) if len({p.source_px for p in pictures}) == 1 else None
