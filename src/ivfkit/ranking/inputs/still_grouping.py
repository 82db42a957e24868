"""Grouping of graded stills that show one embryo: copies, frames and different culture days."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

from ivfkit.domain.errors import InputError
from ivfkit.grading.results import GradingResult, GradingStatus
from ivfkit.io.files import escape_surrogates
from ivfkit.io.image_discovery import make_natural_sort_key
from ivfkit.io.image_similarity import (
    MIN_COPY_SIMILARITY,
    MIN_FRAME_SIMILARITY,
    compute_fingerprint,
    compute_similarity,
)
from ivfkit.io.recordings.discovery import Recording, normalize_label
from ivfkit.io.recordings.image_sequences import parse_frame_name, parse_well_number
from ivfkit.io.recordings.timing import find_time_tables

_DAY_WORD = r"(?:(?P<word>day|tag|jour|d[ií]a|dag|giorno)[ _-]?|d[ +]?|j)0?(?P<day>[1-8])"
_DAY_TOKEN = re.compile(rf"(?i)(?<![^\W\d_]){_DAY_WORD}(?![^\W_])")
_DAY_DIRECTORY = re.compile(rf"(?i){_DAY_WORD}")
_EMBRYO_LABEL = re.compile(r"(?i)(?:^|.*[\W_])(?:e|emb|embryo|well|#)[ _#-]?\d+|\d{1,2}")
_FIRST_BLASTOCYST_DAY = 4
_SAMPLED_FRAME_PAIRS = 7


@dataclass(frozen=True)
class StillGroup:
    """The stills of one embryo: `result` represents them, and `notes` name the others."""

    result: GradingResult
    patient_directory: Path
    day: int | None = None
    earlier_stills: tuple[tuple[int, GradingResult], ...] = ()
    notes: tuple[str, ...] = ()


def group_stills(results: Sequence[GradingResult]) -> list[StillGroup]:
    """Return one group for each embryo in `results`."""
    by_directory: defaultdict[Path, list[StillGroup]] = defaultdict(list)
    for result in results:
        by_directory[result.folder].append(StillGroup(result, result.folder))
    groups = []
    for siblings in by_directory.values():
        groups += _merge_copies(_merge_frames(siblings))
    return _merge_days(groups)


def shows_different_embryos(recording: Recording) -> bool:
    """Return whether `recording` is untimed images of which consecutive ones do not match."""
    if recording.series is None or recording.well is not None:
        return False
    try:
        frames = recording.open()
    except InputError:  # reported when the recording is annotated
        return False
    if frames.hours is not None or find_time_tables(recording, None):
        return False
    starts = np.unique(np.linspace(0, len(frames) - 2, _SAMPLED_FRAME_PAIRS, dtype=int))
    pairs = ([frames.get_file(i + step, frames.central_plane) for step in (0, 1)] for i in starts)
    return _are_dissimilar([(first, second) for first, second in pairs if first and second])


def _are_dissimilar(pairs: Sequence[tuple[Path, Path]]) -> bool:
    scores = [score for pair in pairs if (score := compute_similarity(*pair)) is not None]
    return bool(scores) and median(scores) < MIN_FRAME_SIMILARITY


def _merge_frames(siblings: list[StillGroup]) -> list[StillGroup]:
    """Merge images that are named as frames, where the images show one embryo."""
    groups = []
    series: defaultdict[str, list[tuple[int, StillGroup]]] = defaultdict(list)
    for still in siblings:
        name = parse_frame_name(still.result.image.name)
        if name and (name.is_incubator_name or name.series.casefold().endswith("frame")):
            series[name.series].append((name.number, still))
        else:
            groups.append(still)
    for key, frames in series.items():
        frames.sort(key=lambda frame: frame[0])
        names_well = parse_well_number(key) is not None
        runs = _split_frames(frames, names_well)
        merged = [_combine_stills(run, "frames of one embryo") for run in runs]
        directory = merged[0].patient_directory
        is_whole_directory = len(siblings) == len(runs[0]) > 1
        if is_whole_directory and (names_well or _EMBRYO_LABEL.fullmatch(directory.name)):
            merged = [_rename_embryo(merged[0], directory.name, directory.parent)]
        if len(runs) > 1:
            note = (
                f"{_list_names([still for _, still in frames])} are named like frames, but the "
                f"images differ, so they count as {len(runs)} embryos."
            )
            merged[0] = replace(merged[0], notes=(*merged[0].notes, note))
        groups += merged
    return groups


def _split_frames(frames: list[tuple[int, StillGroup]], names_well: bool) -> list[list[StillGroup]]:
    """Split `frames`, ordered by frame number, wherever the embryo changes."""
    if names_well:
        # Frames hours apart differ even for one embryo, so only consecutive runs can contradict
        # the incubator's well number.
        consecutive = [
            (first.result.image, second.result.image)
            for (number, first), (next_number, second) in pairwise(frames)
            if next_number == number + 1
        ]
        if not _are_dissimilar(consecutive):
            return [[still for _, still in frames]]
    runs = [[frames[0][1]]]
    for (_, previous), (_, still) in pairwise(frames):
        similarity = compute_similarity(previous.result.image, still.result.image) or 0
        if similarity >= MIN_FRAME_SIMILARITY:
            runs[-1].append(still)
        else:
            runs.append([still])
    return runs


def _merge_copies(siblings: list[StillGroup]) -> list[StillGroup]:
    """Merge copies of one image under the name with most focal planes, then the shortest name."""
    if len(siblings) < 2:
        return siblings
    ordered = sorted(
        siblings,
        key=lambda still: (
            -len(still.result.planes),
            len(still.result.embryo),
            make_natural_sort_key(still.result.embryo),
        ),
    )
    planes = [
        (index, fingerprint)
        for index, still in enumerate(ordered)
        if _shows_embryo(still)
        for path in still.result.planes
        if (fingerprint := compute_fingerprint(path)) is not None
    ]
    fingerprints = np.array([fingerprint for _, fingerprint in planes])
    originals = list(range(len(ordered)))
    for row, (index, fingerprint) in enumerate(planes):
        first_match = int(np.argmax(fingerprints[: row + 1] @ fingerprint >= MIN_COPY_SIMILARITY))
        originals[index] = min(originals[index], originals[planes[first_match][0]])
    copies: defaultdict[int, list[StillGroup]] = defaultdict(list)
    for still, original in zip(ordered, originals, strict=True):
        copies[original].insert(0, still)
    return [_combine_stills(members, "copies of one image") for members in copies.values()]


def _merge_days(groups: list[StillGroup]) -> list[StillGroup]:
    """Merge images whose names or directories differ only in the culture day."""
    day_directories: defaultdict[Path, set[Path]] = defaultdict(set)
    for still in groups:
        if _DAY_DIRECTORY.fullmatch(still.patient_directory.name):
            day_directories[still.patient_directory.parent].add(still.patient_directory)
    by_label: defaultdict[tuple[Path, str], list[tuple[str, StillGroup]]] = defaultdict(list)
    for still in groups:
        label, directory = still.result.embryo, still.patient_directory
        in_directory = _DAY_DIRECTORY.fullmatch(directory.name)
        if in_directory and len(day_directories[directory.parent]) > 1:
            label = _remove_day(label)
            # A camera's counter, unlike an embryo's label, may restart each day.
            label = label if _EMBRYO_LABEL.fullmatch(label) else f"{directory.name}/{label}"
            still = replace(
                _rename_embryo(still, label, directory.parent), day=int(in_directory["day"])
            )
        elif in_name := _DAY_TOKEN.search(label):
            label, still = _remove_day(label), replace(still, day=int(in_name["day"]))
        key = normalize_label(label) if still.day or _EMBRYO_LABEL.fullmatch(label) else label
        by_label[still.patient_directory, key].append((label, still))
    merged = [still for members in by_label.values() for still in _merge_embryo_days(members)]
    # Beside an embryo seen on several days, one seen on a single day is named the same way.
    has_several_days = {
        key[0] for key, members in by_label.items() if _select_dated_stills(members)[1:]
    }
    return [
        _rename_embryo(still, label, still.patient_directory)
        if still.day
        and still.patient_directory in has_several_days
        and (label := _remove_day(still.result.embryo))
        and "/" not in still.result.embryo
        else still
        for still in merged
    ]


def _select_dated_stills(members: list[tuple[str, StillGroup]]) -> list[StillGroup]:
    """Return the stills of `members` in order of day, or none if their tokens are not days.

    `D1` to `D6` also number droplets and wells. They count as days after an embryo's label, or
    where there are several and no blastocyst would be younger than day 4.
    """
    stills = sorted((still for _, still in members), key=lambda still: still.day or 0)
    label, tokens = members[0][0], [_DAY_TOKEN.search(still.result.embryo) for still in stills]
    is_explicit = _EMBRYO_LABEL.fullmatch(label) or all(not t or t["word"] for t in tokens)
    is_plausible = len(stills) > 1 and not any(
        still.result.stage == "blastocyst" and (still.day or 0) < _FIRST_BLASTOCYST_DAY
        for still in stills
    )
    return stills if stills[-1].day and (is_explicit or is_plausible) else []


def _merge_embryo_days(members: list[tuple[str, StillGroup]]) -> Iterator[StillGroup]:
    stills = _select_dated_stills(members)
    if len(stills) < 2:
        yield from stills or (replace(still, day=None) for _, still in members)
        return
    latest = _combine_stills(stills, "one embryo on different days")
    earlier = ((s.day, s.result) for s in stills if s.day and s.day < (latest.day or 0))
    latest = replace(latest, earlier_stills=tuple(earlier))
    label, directory = members[0][0], latest.patient_directory
    is_embryo_directory = not label and _EMBRYO_LABEL.fullmatch(directory.name)
    yield _rename_embryo(
        latest, label or directory.name, directory.parent if is_embryo_directory else directory
    )


def _remove_day(label: str) -> str:
    without_day = _DAY_TOKEN.sub("", label, count=1).replace("()", "")
    return re.sub(r"([ _-])[ _-]+", r"\1", without_day).strip(" _.-")


def _combine_stills(members: list[StillGroup], relation: str) -> StillGroup:
    """Return the last of `members` that shows an embryo, with the notes and faults of all."""
    if len(members) == 1:
        return members[0]
    chosen = next(filter(_shows_embryo, reversed(members)), members[-1])
    note = f"{_list_names(members)} are {relation}; {_list_names([chosen])} is used."
    faults = tuple(fault for still in members for fault in still.result.unreadable)
    notes = (*(earlier for still in members for earlier in still.notes), note)
    return replace(chosen, result=replace(chosen.result, unreadable=faults), notes=notes)


def _rename_embryo(still: StillGroup, embryo: str, patient_directory: Path) -> StillGroup:
    result = replace(still.result, embryo=escape_surrogates(embryo))
    return replace(still, result=result, patient_directory=patient_directory)


def _shows_embryo(still: StillGroup) -> bool:
    return still.result.status not in (GradingStatus.NO_EMBRYO, GradingStatus.UNREADABLE)


def _list_names(stills: Sequence[StillGroup]) -> str:
    names = [f"{still.result.image.parent.name}/{still.result.image.name}" for still in stills]
    shown = names if len(names) <= 4 else [*names[:2], "...", names[-1]]
    return escape_surrogates(", ".join(shown))
