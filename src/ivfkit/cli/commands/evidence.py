"""`ivfkit validate`, `agreement` and `meta`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import ivfkit
from ivfkit.cli.options.groups import expand_option_groups
from ivfkit.cli.options.table import TableArguments, create_column_option, split_comma_list
from ivfkit.cli.options.training import Seed
from ivfkit.cli.output import FigureOutputOptions, OutputOptions
from ivfkit.domain.errors import InputError

app = typer.Typer()


@app.command()
@expand_option_groups
def validate(
    *,
    table: Annotated[Path, typer.Argument(help="A row for each embryo, transfer or cycle.")],
    score: Annotated[str, create_column_option("The score to test, ours or a vendor's.")],
    outcome: Annotated[str, create_column_option("Yes or no; blank if not known.")],
    patient: Annotated[
        str | None,
        create_column_option(
            "The patient's id, if not under a usual name. Intervals allow for it."
        ),
    ] = None,
    scores: Annotated[
        Path | None,
        typer.Option(
            metavar="TABLE",
            help="Take the scores from this table, such as the output of rank or counsel.",
        ),
    ] = None,
    compare: Annotated[
        list[str] | None, create_column_option("Another score. May be repeated.")
    ] = None,
    subgroups: Annotated[
        list[str] | None, create_column_option("Report by its values. May be repeated.")
    ] = None,
    age: Annotated[
        str | None, create_column_option("The woman's age, if not under a usual name.")
    ] = None,
    cohort: Annotated[
        str | None, create_column_option("Groups sibling embryos; the patient if not given.")
    ] = None,
    transferred: Annotated[
        str | None,
        create_column_option(
            "Yes or no; or how many were transferred, with the outcome how many implanted."
        ),
    ] = None,
    lower_is_better: Annotated[
        list[str] | None,
        create_column_option("A score, such as a rank, that is best low. May be repeated."),
    ] = None,
    scale: Annotated[
        Literal["auto", "probability", "percent", "score"],
        typer.Option(help="What the score is. With auto, values in 0 to 1 are probabilities."),
    ] = "auto",
    threshold: Annotated[
        float | None, typer.Option(help="The score from which a row is called positive.")
    ] = None,
    bootstrap: Annotated[
        int, typer.Option(metavar="N", help="Take the AUC's interval from N resamples of patients.")
    ] = 0,
    seed: Seed = 0,
    no_age: Annotated[bool, typer.Option("--no-age", help="Ignore the age column.")] = False,
    independent_rows: Annotated[
        bool, typer.Option("--independent-rows", help="Ignore the patient column.")
    ] = False,
    table_arguments: TableArguments,
    output_options: FigureOutputOptions,
) -> None:
    """Test a score against the clinic's own outcomes."""
    result = ivfkit.validate(
        table,
        score,
        outcome,
        patient,
        scores=scores,
        compare=compare,
        subgroups=subgroups,
        age=age,
        cohort=cohort,
        transferred=transferred,
        lower_is_better=lower_is_better,
        scale=scale,
        threshold=threshold,
        bootstrap=bootstrap,
        seed=seed,
        no_age=no_age,
        independent_rows=independent_rows,
        **table_arguments,
    )
    output_options.show(result)


@app.command()
@expand_option_groups
def agreement(
    *,
    tables: Annotated[
        list[Path],
        typer.Argument(
            metavar="TABLE...",
            help="A row for each subject, with an id first and a column for each rater; or a row "
            "for each rating; or a table for each rater.",
        ),
    ],
    raters: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The raters, if not all the columns.")
    ] = None,
    model: Annotated[
        list[str] | None,
        create_column_option("A model, to compare with the raters' mode. May be repeated."),
    ] = None,
    repeat: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=COL,COL", help="One rater's readings. May be repeated."),
    ] = None,
    subject: Annotated[
        str | None, create_column_option("The subject's id, if it is not first.")
    ] = None,
    rater: Annotated[
        str | None, create_column_option("Who rated, with a row for each rating.")
    ] = None,
    rating: Annotated[
        str | None,
        create_column_option("The rating, with a row for each rating or a table for each rater."),
    ] = None,
    levels: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="All the categories, in order.")
    ] = None,
    missing: Annotated[
        str | None, typer.Option(metavar="A,B,...", help='Codes that mean "not rated".')
    ] = None,
    header: Annotated[
        bool, typer.Option(help="Without one the first row is data; name columns by number.")
    ] = True,
    table_arguments: TableArguments,
    output_options: OutputOptions,
) -> None:
    """Measure how well graders agree."""
    readings = [entry.partition("=") for entry in repeat or ()]
    if not all(name and names for name, _, names in readings):
        raise InputError("Write --repeat as NAME=COL,COL, such as Anna=anna_1,anna_2.")
    result = ivfkit.agreement(
        *tables,
        raters=split_comma_list(raters),
        model=model or (),
        repeat={name.strip(): split_comma_list(names) for name, _, names in readings},
        subject=subject,
        rater=rater,
        rating=rating,
        levels=split_comma_list(levels) or None,
        missing=split_comma_list(missing),
        header=header,
        **table_arguments,
    )
    output_options.show(result)


@app.command()
@expand_option_groups
def meta(
    *,
    table: Annotated[
        Path,
        typer.Argument(
            help="A row for each study, with TP, FP, FN and TN; or N, O, E and cstat; or PROBAST "
            "judgements; or several of these."
        ),
    ],
    group: Annotated[
        str | None, typer.Option(metavar="COL", help="The subgroups, if not the column group.")
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="RULE",
            help='Leave out studies: type=abstract, "overall!=low", "year<2015". May be repeated.',
        ),
    ] = None,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Pool again without each study in turn.")
    ] = False,
    method: Annotated[
        Literal["glmm", "dl", "reml", "ml", "fixed"] | None,
        typer.Option(help="If not given: glmm for proportions, dl for the DOR, reml for the rest."),
    ] = None,
    interval: Annotated[
        Literal["wald", "knapp-hartung", "wider"] | None,
        typer.Option(help="If not given: the wider of the two for O:E and cstat, otherwise wald."),
    ] = None,
    sroc_method: Annotated[
        Literal["reml", "ml"], typer.Option(help="How the bivariate model is fitted.")
    ] = "reml",
    correction: Annotated[
        Literal["all", "single"],
        typer.Option(help="Which studies get 0.5 in the bivariate model when a cell is empty."),
    ] = "all",
    tau_prior: Annotated[
        Literal["uniform", "half-t"], typer.Option(help="The Bayesian prior of the spread.")
    ] = "uniform",
    resamples: Annotated[
        int, typer.Option(metavar="N", help="Bootstraps for the SROC areas; 0 for no intervals.")
    ] = 1000,
    seed: Seed = 0,
    table_arguments: TableArguments,
    output_options: FigureOutputOptions,
) -> None:
    """Pool the results of several studies or clinics."""
    result = ivfkit.meta(
        table,
        group=group,
        exclude=exclude or (),
        leave_one_out=leave_one_out,
        method=method,
        interval=interval,
        sroc_method=sroc_method,
        correction=correction,
        tau_prior=tau_prior,
        resamples=resamples,
        seed=seed,
        **table_arguments,
    )
    output_options.show(result)
