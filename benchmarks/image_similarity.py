"""Texture similarity of consecutive frames and of different embryos, on real images."""

import sys
from itertools import combinations, pairwise
from pathlib import Path

from ivfkit.io.image_discovery import make_natural_sort_key
from ivfkit.io.image_similarity import MIN_FRAME_SIMILARITY, compute_similarity

DATA_DIRECTORY = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data")
MAX_PAIRS = 150


def list_images(directory: str, pattern: str = "*.[jp][pn]*g") -> list[Path]:
    files = (DATA_DIRECTORY / directory).rglob(pattern, case_sensitive=False)
    return sorted(files, key=lambda file: make_natural_sort_key(file.name))


def main() -> None:
    pair_sets = {
        "one embryo, STORK-V": pairwise(list_images("timelapse/stork-v")),
        "one embryo, Nantes": pairwise(list_images("timelapse/nantes/recordings/AA83-7")),
        "different, Kromp": pairwise(list_images("blastocysts/kromp-graded")),
        "different, bovine": pairwise(list_images("blastocysts/bovine")),
        "different, STORK": combinations(list_images("blastocysts/stork", "*_0_*"), 2),
    }
    for name, pair_set in pair_sets.items():
        pairs = list(pair_set)
        scores = [compute_similarity(*pair) or 0 for pair in pairs[:: len(pairs) // MAX_PAIRS + 1]]
        match_count = sum(score >= MIN_FRAME_SIMILARITY for score in scores)
        print(f"{name}: {match_count}/{len(scores)} match, {min(scores):.2f} to {max(scores):.2f}")


if __name__ == "__main__":
    main()
