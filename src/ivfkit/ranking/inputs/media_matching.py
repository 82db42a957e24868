"""Matching of images and recordings to the rows of an embryo table."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

import polars as pl

from ivfkit.domain.errors import InputError
from ivfkit.domain.identifiers import match_identifiers, normalize_identifier
from ivfkit.io.tables.reader import BadCell, BadCellsError
from ivfkit.ranking.inputs.embryo_table import EmbryoTable
from ivfkit.ranking.inputs.joins import (
    HAS_ASSESSMENT,
    HAS_GENETIC_RESULT,
    UnmatchedRowError,
    group_embryo_ids,
)
from ivfkit.ranking.inputs.media_values import EmbryoMedia

_NUMBERED_NAME = re.compile(r"(?:embryo|emb|well|e)?(\d+)")

type LookupKey = tuple[str, str]
"""The kind of key (`image`, `name` or `number`) and its normalized value."""


def merge_media(media: Sequence[EmbryoMedia]) -> list[EmbryoMedia]:
    """Return `media` with a still and a recording of the same patient and name combined."""
    merged: dict[tuple[str, str], EmbryoMedia] = {}
    for item in media:
        key = (item.patient, item.embryo)
        merged[key] = _combine_media(merged[key], item) if key in merged else item
    return list(merged.values())


def match_media(table: EmbryoTable, media: Sequence[EmbryoMedia]) -> list[EmbryoMedia]:
    """Return `media` with `row` set: by the image column, else the embryo's id, else its number.

    A directory that is named after a patient matches only her rows.
    """
    if not media or table.frame.is_empty():
        return list(media)
    row_patients = table.frame["patient"].fill_null("").to_list()
    patients, index = set(row_patients), _index_rows(table.frame)
    directories = {item.patient: item.patient.rsplit("/", 1)[-1] for item in media}
    has_many_directories = len(directories) > 1
    if has_many_directories and not any(patients) and not table.frame["image"].count():
        raise InputError(f"The images are in several folders, and {table.name} names no patient.")
    sole_patient = None if has_many_directories or len(patients) > 1 else row_patients[0]
    owners = match_identifiers(directories.values(), filter(None, patients))
    matched: dict[int, EmbryoMedia] = {}
    unmatched, bad_cells = [], []
    for item in media:
        patient = owners.get(directories[item.patient], sole_patient)
        keys = _get_lookup_keys(item, has_other_patient=patient is None and has_many_directories)
        candidates = (
            [row for row in index.get(key, ()) if patient in (None, row_patients[row])]
            for key in keys
        )
        rows = next(filter(None, candidates), [])
        if len(rows) > 1:
            numbers = table.frame["row"].gather(rows[:5]).to_list()
            problem = (
                f"matches the embryos of rows {' and '.join(map(str, numbers))}. Rename it, or "
                "put it in her folder."
            )
            bad_cells.append(BadCell(numbers[0], "image", item.embryo, problem))
        elif rows:
            row, linked = rows[0], replace(item, row=rows[0])
            matched[row] = _combine_media(matched[row], linked) if row in matched else linked
        else:
            unmatched.append((item, patient))
    if bad_cells:
        raise BadCellsError(table.name, bad_cells, can_skip=False)
    incomplete = {patient for row, patient in enumerate(row_patients) if row not in matched}
    results = list(matched.values())
    for item, patient in unmatched:
        if patient is None:
            results.append(
                replace(item, is_ambiguous=bool(incomplete) and not has_many_directories)
            )
        else:
            results.append(replace(item, patient=patient, is_ambiguous=patient in incomplete))
    return results


def check_results_matched(table: EmbryoTable, media: Sequence[EmbryoMedia]) -> None:
    """Raise `UnmatchedRowError` if a result has no image while an image has no row.

    Only images that could be that embryo count: hers, and those of patients not in `table`.
    """
    unmatched = [item for item in media if item.row is None]
    if not unmatched or table.frame.is_empty():
        return
    matched_rows = [item.row for item in media if item.row is not None]
    has_result = HAS_GENETIC_RESULT | (pl.col("fate") != "available") | (pl.col("pn") != 2)
    has_media = pl.int_range(pl.len()).is_in(matched_rows)
    frame = table.frame.with_columns(_patient_has_media=has_media.any().over("patient"))
    orphans = frame.filter(has_result, ~HAS_ASSESSMENT, ~has_media)
    known = group_embryo_ids((item.patient or None, item.embryo) for item in unmatched)
    has_unknown_patient = not known.keys() <= set(frame["patient"])
    for row, patient, embryo, patient_has_media in orphans[
        "row", "patient", "embryo", "_patient_has_media"
    ].iter_rows():
        if patient in known or (has_unknown_patient and not patient_has_media):
            raise UnmatchedRowError(table.name, row, patient, embryo, known)


def describe_directory_mismatches(table: EmbryoTable, media: Sequence[EmbryoMedia]) -> list[str]:
    """Return a note for each directory whose images matched a patient it is not named after."""
    owners: defaultdict[str, set[str]] = defaultdict(set)
    for item in media:
        patient = None if item.row is None else table.frame["patient"][item.row]
        name = normalize_identifier(f"{item.patient} {item.embryo}")
        if patient and normalize_identifier(patient) not in name:
            owners[item.patient].add(patient)
    return [
        f'The images in "{directory}" were matched by name to the embryos of '
        f"{', '.join(sorted(patients)[:5])}{' and others' * (len(patients) > 5)}. Check that."
        for directory, patients in owners.items()
    ]


def _index_rows(frame: pl.DataFrame) -> Mapping[LookupKey, list[int]]:
    index: defaultdict[LookupKey, list[int]] = defaultdict(list)
    for row, (patient, embryo, image) in enumerate(frame["patient", "embryo", "image"].rows()):
        names = [("name", embryo or ""), ("name", f"{patient} {embryo}")]
        names.append(("number", _extract_number(embryo or "")))
        if image is not None:
            path = PureWindowsPath(image)
            names += [
                ("image", n) for n in (f"{path.parent.name} {path.stem}", path.stem, path.name)
            ]
        for key in {(kind, normalize_identifier(name)) for kind, name in names if name}:
            index[key].append(row)
    return index


def _get_lookup_keys(item: EmbryoMedia, *, has_other_patient: bool) -> list[LookupKey]:
    """Return the keys of `item`, most specific first.

    With `has_other_patient`, its directory is not in the table and a name like `E1` is not enough.
    """
    number, well = _extract_number(item.embryo), item.recording.well if item.recording else None
    names = [("image", f"{item.patient.rsplit('/', 1)[-1]} {item.embryo}"), ("image", item.embryo)]
    names += [("image", file.stem) for file in (item.still.planes if item.still else ())]
    if not (has_other_patient and number):
        names += [("name", item.embryo), ("number", number or str(well or ""))]
    return [(kind, normalize_identifier(name)) for kind, name in names]


def _combine_media(first: EmbryoMedia, second: EmbryoMedia) -> EmbryoMedia:
    if (first.still and second.still) or (first.recording and second.recording):
        raise InputError(
            f"{first.patient}/{first.embryo} and {second.patient}/{second.embryo} are both taken "
            "for one embryo. Keep one image and one recording of each."
        )
    return replace(
        first if first.still else second,
        patient=first.patient,
        embryo=first.embryo,
        recording=first.recording or second.recording,
        notes=(*first.notes, *second.notes),
    )


def _extract_number(name: str) -> str:
    match = _NUMBERED_NAME.fullmatch(normalize_identifier(name))
    return match[1] if match else ""
