"""Multipart forms that the pages and the JSON API share."""

import re
from contextlib import closing
from typing import Any

import ivfkit
from ivfkit.clinic.errors import InvalidFields
from ivfkit.clinic.exchange import importer
from ivfkit.clinic.fields import UPLOAD, parse_fields
from ivfkit.clinic.jobs.job_queue import Job
from ivfkit.clinic.media import uploads
from ivfkit.domain.columns import STANDARD, Column
from ivfkit.io.tables.reader import open_table
from ivfkit.web.dependencies import RequestContext
from ivfkit.web.labels import ANALYSIS_OPTIONS, TABLE_OPTIONS

BOOLEAN_OPTIONS = frozenset(
    {"skip_bad_rows", "leave_one_out", "all_cycles", "no_age", "independent_rows", "no_header"}
)
_REPEATED_OPTIONS = frozenset({"compare", "subgroups", "lower_is_better", "exclude"})
_COMMA_SEPARATED_OPTIONS = frozenset({"raters", "levels", "missing"})


def parse_upload_options(ctx: RequestContext) -> uploads.UploadOptions:
    return uploads.UploadOptions(**parse_fields(UPLOAD, ctx.get_values(UPLOAD)))


def store_upload(ctx: RequestContext, cycle_id: int) -> Job:
    embryo_id, options = ctx.get_optional_integer("embryo_id"), parse_upload_options(ctx)
    with closing(ctx.iter_files()) as files:
        job = uploads.add_upload(*ctx.caller, cycle_id, files, options, embryo_id=embryo_id)
    ctx.state.worker.notify_threads()
    return job


def parse_options(ctx: RequestContext, *names: str) -> dict[str, Any]:
    """Return the non-empty fields among `names` as keyword arguments."""
    options: dict[str, Any] = {}
    for name in names:
        if not (texts := [text.strip() for text in ctx.get_texts(name) if text.strip()]):
            continue
        if name == "columns":  # always a dict: the reader treats a string as a path on the server
            pairs = [pair.partition("=") for pair in re.split(r"\n|,(?=[^,=]+=)", texts[0])]
            if not all(separator for _, separator, _ in pairs):
                raise InvalidFields({name: "takes pairs such as age=Alter, patient=Nr."})
            options[name] = {column.strip(): header.strip() for column, _, header in pairs}
        elif name in BOOLEAN_OPTIONS:
            options[name] = ctx.get_boolean(name)
        elif name in _COMMA_SEPARATED_OPTIONS:
            options[name] = [part.strip() for text in texts for part in text.split(",")]
        else:
            options[name] = texts if name in _REPEATED_OPTIONS else texts[0]
    return options


def import_table(ctx: RequestContext, *, preview: bool) -> importer.ImportResult:
    options, update = parse_options(ctx, "sheet", "columns"), ctx.get_boolean("update")
    table = open_table(ctx.prepare_upload(), expect=[STANDARD["patient"]], **options)
    return importer.import_table(*ctx.caller, table, preview=preview, update=update)


def analyse_table(ctx: RequestContext, analysis: str) -> Any:
    """Return the result of `ivfkit.<analysis>` for the uploaded table."""
    options = parse_options(ctx, *ANALYSIS_OPTIONS[analysis], *TABLE_OPTIONS)
    if analysis == "validate" and (missing := {"score", "outcome"} - options.keys()):
        raise InvalidFields(dict.fromkeys(sorted(missing), "is required."))
    if threshold := options.get("threshold"):
        options |= parse_fields({"threshold": Column("threshold")}, {"threshold": threshold})
    if options.pop("no_header", False):
        options["header"] = False
    return getattr(ivfkit, analysis)(ctx.prepare_upload(), **options)
