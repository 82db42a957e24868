"""Rebuild models/durations.json, the decoder's prior, from the Nantes annotations.

    python training/durations.py [DATA]

Only summary statistics are kept. Embryos with frames in the data directory are test data, and are
excluded.
"""

import csv
import json
import sys
from collections import defaultdict
from pathlib import Path

from ivfkit.domain.durations import create_diffuse_prior, estimate_durations
from ivfkit.domain.events import Event
from ivfkit.io.model_file import SHIPPED_MODEL_DIRECTORY

nantes_directory = (
    Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data") / "timelapse" / "nantes"
)
test_embryos = {
    p.name for part in ("recordings", "stills") for p in (nantes_directory / part).iterdir()
}
test_embryos |= {path.name.split("_")[0] for path in (nantes_directory / "unlabelled").iterdir()}

first_frames = defaultdict(dict)
for row in csv.DictReader((nantes_directory / "phases.csv").read_text().splitlines()):
    first_frames[row["embryo"]][Event(row["phase"])] = int(row["first_frame"])

embryos = []
for row in csv.DictReader((nantes_directory / "hours.csv").read_text().splitlines()):
    event_frames = first_frames[row["embryo_id"]]
    has_hours = row["t2_h"] and row["tB_h"] and Event.T2 in event_frames and Event.B in event_frames
    if has_hours and row["embryo_id"] not in test_embryos:
        # Events are labelled in frames; t2 and tB also have hours, which give the frame interval.
        t2 = float(row["t2_h"])
        step = (float(row["tB_h"]) - t2) / (event_frames[Event.B] - event_frames[Event.T2])
        embryos.append(
            {
                event: t2 + (frame - event_frames[Event.T2]) * step
                for event, frame in event_frames.items()
            }
        )

durations = estimate_durations(embryos, create_diffuse_prior())
tables = {name: table.round(2).tolist() for name, table in vars(durations).items()}
lines = ",\n".join(f' "{name}": {json.dumps(table)}' for name, table in tables.items())
(SHIPPED_MODEL_DIRECTORY / "durations.json").write_text(f"{{\n{lines}\n}}\n")
print(f"{len(embryos)} embryos")
