"""Labelled images, validated and preprocessed for training."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ivfkit.domain.errors import InputError
from ivfkit.domain.scale import GradingScale
from ivfkit.domain.typing import FloatArray
from ivfkit.grading.models.custom import Examiner
from ivfkit.grading.models.features import compute_named_features
from ivfkit.grading.models.preprocessing import extract_normalized_crop
from ivfkit.grading.results import GradingStatus
from ivfkit.grading.training.label_reader import LabelRow
from ivfkit.grading.training.scale_reader import Vote
from ivfkit.imaging.parallel import map_in_threads
from ivfkit.io.image_discovery import EmbryoFiles
from ivfkit.io.images import read_focal_planes

MIN_IMAGES = 20
MIN_GROUPS = 3
MIN_CLASS_COUNT = 5
SMALL_CLASS_COUNT = 15
NO_LABEL = -1
_COMMON_ISSUE_SHARE = 0.005
_COMMON_ISSUE_COUNT = 2  # one bad image in a small set must not disable a check


@dataclass(frozen=True)
class GradingSample:
    """One embryo, with every row that names it. `view` is `None` if no embryo was found."""

    name: str
    rows: tuple[LabelRow, ...]
    digest: str
    issue: str | None
    reason: str
    view: FloatArray | None
    features: dict[str, float]


@dataclass(frozen=True)
class ScaleLabels:
    """Each sample's labels on one scale.

    `agreed` is the index of the sheet's grade or of the raters' unique mode, else `NO_LABEL`.
    `shares` is the distribution of votes, and is 0 where there are none.
    """

    scale: GradingScale
    agreed: FloatArray
    shares: FloatArray
    by_rater: dict[str, list[str | None]]

    @property
    def positions(self) -> FloatArray:
        """The mean vote, from 0 at the first label to 1 at the last; NaN with no vote."""
        mean = self.shares @ np.linspace(0, 1, len(self.scale.labels))
        return np.where(self.shares.any(axis=1), mean, np.nan)


def load_grading_samples(
    rows: Sequence[LabelRow], examine_planes: Examiner, progress: Callable[[int, int], None]
) -> list[GradingSample]:
    """Return a sample for each distinct image. Rows that name equal pixels share a sample."""
    rows_by_files: defaultdict[EmbryoFiles, list[LabelRow]] = defaultdict(list)
    for row in rows:
        rows_by_files[row.files].append(row)

    def load_sample(files: EmbryoFiles) -> GradingSample:
        try:
            photos = [photo for path in files.planes for photo in read_focal_planes(path)]
        except InputError as error:
            return GradingSample(
                files.name, (), str(files), GradingStatus.UNREADABLE, str(error), None, {}
            )
        digest = hashlib.sha256(b"".join(photo.grey.tobytes() for photo in photos)).hexdigest()
        examination = examine_planes(photos)
        crop = (
            extract_normalized_crop(examination, photos[examination.plane_index])
            if examination.views
            else None
        )
        view, features = (crop.view, compute_named_features(crop)) if crop else (None, {})
        return GradingSample(
            files.name, (), digest, examination.issue, examination.reason, view, features
        )

    first: dict[str, GradingSample] = {}
    rows_by_digest: defaultdict[str, list[LabelRow]] = defaultdict(list)
    for done, (files, sample) in enumerate(
        zip(rows_by_files, map_in_threads(load_sample, rows_by_files), strict=True)
    ):
        first.setdefault(sample.digest, sample)
        rows_by_digest[sample.digest] += rows_by_files[files]
        progress(done + 1, len(rows_by_files))
    samples = (replace(first[d], rows=tuple(named)) for d, named in rows_by_digest.items())
    return sorted(samples, key=lambda sample: sample.digest)  # independent of the row order


def find_common_issues(samples: Sequence[GradingSample]) -> tuple[str, ...]:
    """Return the quality issues that are too common in `samples` to be faults of an image."""
    counts = Counter(item.issue for item in samples if item.issue and item.view is not None)
    min_count = max(_COMMON_ISSUE_COUNT, _COMMON_ISSUE_SHARE * len(samples))
    return tuple(sorted(issue for issue, count in counts.items() if count >= min_count))


def assign_groups(samples: Sequence[GradingSample]) -> FloatArray:
    """Return group indices from 0: the connected components of shared patients and embryos."""
    nodes: dict[tuple[str, str], int] = {}
    edges = [
        (index, nodes.setdefault(key, len(samples) + len(nodes)))
        for index, sample in enumerate(samples)
        for row in sample.rows
        for key in (("embryo", row.embryo), ("group", (row.group or row.embryo).casefold()))
    ]
    size = len(samples) + len(nodes)
    graph = coo_array(
        (np.ones(len(edges)), np.reshape(edges, (-1, 2)).T.astype(int)), shape=(size, size)
    )
    groups: FloatArray = connected_components(graph, directed=False)[1][: len(samples)]
    return groups.astype(np.int64)


def collect_labels(scale: GradingScale, samples: Sequence[GradingSample]) -> ScaleLabels:
    def count_votes(votes: Iterator[Vote]) -> FloatArray:
        counts = np.zeros(len(scale.labels))
        for labels in (vote.get(scale.name, ()) for vote in votes):
            for label in set(labels) & set(scale.labels):
                counts[scale.labels.index(label)] += 1 / len(labels)
        return counts / (counts.sum() or 1)

    verdicts = np.array([count_votes(row.verdict for row in item.rows) for item in samples])
    votes = np.array(
        [count_votes(v for row in item.rows for v in row.votes.values()) for item in samples]
    )
    votes_used = np.where(verdicts.any(axis=1, keepdims=True), verdicts, votes)
    is_unique = np.isclose(votes_used, votes_used.max(axis=1, keepdims=True)).sum(axis=1) == 1
    agreed = np.where(is_unique & votes_used.any(axis=1), votes_used.argmax(axis=1), NO_LABEL)
    both = verdicts + votes
    raters = dict.fromkeys(name for item in samples for row in item.rows for name in row.votes)
    votes_by_rater = {
        n: [item.rows[0].votes.get(n, {}).get(scale.name) for item in samples] for n in raters
    }
    by_rater = {
        n: [v[0] if v and len(v) == 1 else None for v in each] for n, each in votes_by_rater.items()
    }
    return ScaleLabels(
        scale, agreed, both / np.maximum(both.sum(axis=1, keepdims=True), 1), by_rater
    )


def describe_duplicates(samples: Sequence[GradingSample]) -> Iterator[str]:
    repeated = [sample for sample in samples if len(sample.rows) > 1]
    for sample in repeated:
        first = sample.rows[0]
        if any((row.verdict, row.votes) != (first.verdict, first.votes) for row in sample.rows):
            rows = ", ".join(f"{row.row} ({row.files.planes[0].name})" for row in sample.rows)
            yield f"Rows {rows} are duplicates of one image with different labels; each is a vote."
    if repeated:
        yield f"{len(repeated):,} images are listed more than once, and each is used once."


def check_sample_counts(
    samples: Sequence[GradingSample], scales: Sequence[GradingScale]
) -> Iterator[str]:
    """Raise `InputError` for too few samples, and yield a note on each small class."""
    groups = assign_groups(samples)
    if len(groups) < MIN_IMAGES or len(set(groups)) < MIN_GROUPS:
        raise InputError(
            f"There are {len(groups)} usable images in {len(set(groups))} groups. Training and "
            f"testing take at least {MIN_IMAGES} in {MIN_GROUPS}, and a few hundred to do well."
        )
    for item in (collect_labels(scale, samples) for scale in scales):
        counts = {label: int((item.agreed == i).sum()) for i, label in enumerate(item.scale.labels)}
        if sum(count >= MIN_CLASS_COUNT for count in counts.values()) < 2:
            summary = ", ".join(f"{count} of {label}" for label, count in counts.items()) or "none"
            raise InputError(
                f"The classes of {item.scale.name} are too small to learn: there are {summary}. "
                f"Two or more need at least {MIN_CLASS_COUNT} images each."
            )
        for label, count in counts.items():
            if count < SMALL_CLASS_COUNT:
                yield (
                    f"The class {item.scale.name} {label} has only {count} images: too few to "
                    "learn well, so it will rarely be proposed. Add images or merge classes."
                )
