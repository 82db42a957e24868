"""The options that describe one patient, named as the standard columns are."""

from pathlib import Path
from typing import Annotated, Any, TypedDict, get_args, get_type_hints

import typer
from typer.core import TyperCommand

from ivfkit.domain.errors import InputError

PatientTable = Annotated[
    Path | None,
    typer.Argument(metavar="[TABLE]", help="A row for each patient, in place of the options."),
]


def _create_option(unit: str, text: str) -> object:
    return typer.Option(metavar=unit, help=text)


def _create_flag(text: str) -> object:
    return typer.Option(help=text, show_default=False)


class PatientOptions(TypedDict):
    """Every per-patient command accepts all of these, so one argument list works for each.

    Numbers stay strings, so that the table reader validates an option like a cell.
    """

    age: Annotated[str | None, _create_option("YEARS", "The woman's age at treatment.")]
    bmi: Annotated[str | None, _create_option("KG/M2", "Body mass index.")]
    fsh: Annotated[str | None, _create_option("IU/L", "Basal FSH.")]
    afc: Annotated[str | None, _create_option("N", "Antral follicle count.")]
    amh: Annotated[
        str | None, _create_option("NG/ML", 'AMH in ng/mL, or with its unit: "15 pmol/L".')
    ]
    oocytes: Annotated[str | None, _create_option("N", "Eggs collected; 0 is allowed.")]
    endometrium: Annotated[str | None, _create_option("MM", "Endometrial thickness.")]
    previous_cycles: Annotated[str | None, _create_option("N", "Earlier IVF or ICSI cycles.")]
    previous_pregnancies: Annotated[str | None, _create_option("N", "Earlier pregnancies.")]
    previous_births: Annotated[str | None, _create_option("N", "Earlier live births.")]
    donor_age: Annotated[str | None, _create_option("YEARS", "The egg donor's age.")]
    stage: Annotated[str | None, _create_option("STAGE", "cleavage or blastocyst.")]
    embryos_available: Annotated[
        str | None, _create_option("N", "Embryos fit to transfer or store.")
    ]
    grade: Annotated[
        str | None, _create_option("GRADE", "The best embryo's Gardner grade, such as 4AB.")
    ]
    second_grade: Annotated[
        str | None, _create_option("GRADE", "The second embryo's Gardner grade.")
    ]
    tubal: Annotated[bool | None, _create_flag("Tubal disease.")]
    ovulatory: Annotated[bool | None, _create_flag("An ovulatory disorder.")]
    male_factor: Annotated[bool | None, _create_flag("A male factor.")]
    unexplained: Annotated[bool | None, _create_flag("Investigated, and no cause found.")]
    endometriosis: Annotated[bool | None, _create_flag("Endometriosis.")]
    diminished_reserve: Annotated[bool | None, _create_flag("Diminished ovarian reserve.")]
    uterine: Annotated[bool | None, _create_flag("A uterine factor.")]
    donor_eggs: Annotated[bool | None, _create_flag("The eggs are a donor's (default no).")]
    icsi: Annotated[bool | None, _create_flag("Fertilised by ICSI.")]


_FLAGS = {name for name, hint in get_type_hints(PatientOptions).items() if bool in get_args(hint)}
_FLAG_PREFIXES = {
    **dict.fromkeys(("yes", "y", "true", "1"), "--"),
    **dict.fromkeys(("no", "n", "false", "0"), "--no-"),
}


class PatientCommand(TyperCommand):
    """Also accepts options in table spelling: `--male_factor`, `--tubal no`, `--icsi=1`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        tokens, remaining = [], list(args)
        while remaining:
            token = remaining.pop(0)
            name, equals, value = token.removeprefix("--").partition("=")
            column, option = name.replace("-", "_"), name.replace("_", "-")
            if token.startswith("--") and column in PatientOptions.__annotations__:
                token = f"--{option}{equals}{value}"
                if (
                    column in _FLAGS
                    and not equals
                    and remaining
                    and remaining[0].lower() in _FLAG_PREFIXES
                ):
                    value = remaining.pop(0)
                if column in _FLAGS and value.lower() in _FLAG_PREFIXES:
                    token = _FLAG_PREFIXES[value.lower()] + option
            tokens.append(token)
        return super().parse_args(ctx, tokens)


OtherValues = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="An input that has no option of its own."),
]


def merge_patient_values(patient: PatientOptions, others: list[str] | None) -> dict[str, object]:
    """Return the non-empty `patient` options, updated by the `NAME=VALUE` pairs in `others`."""
    values = {name: value for name, value in patient.items() if value is not None}
    for pair in others or ():
        name, equals, value = pair.rpartition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {pair}.")
        values[name.strip()] = value
    return values
