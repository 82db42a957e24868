"""The federation commands connect only to their coordinator."""

import shutil

from PIL import Image

CLINICS = ("north", "south")
COMMANDS = (
    "federate init hub --address 127.0.0.1:{port}",
    *(f"federate enrol {name} --invitation hub/invitation.json --name {name}" for name in CLINICS),
    "federate admit hub north/request.json south/request.json",
    *(
        " & ".join(
            [
                f"federate {job} hub {hub_options}",
                *(f"federate join {c} {job} {options}" for c in CLINICS),
            ]
        )
        for job, hub_options, options in (
            ("validate", "--wait 120", "cycles.xlsx --wait 120"),
            ("grader", "--wait 120 -o head.ivfkit", "more.csv --images more --wait 120"),
        )
    ),
    "federate sent north",
)


def test_federation_connects_only_to_its_coordinator(examples, socket_tracer, find_free_port):
    labels = (examples / "labels.csv").read_text()
    (examples / "more.csv").write_text(labels + labels.partition("\n")[2].replace("SYN", "TURNED"))
    photos = shutil.copytree(examples / "photos", examples / "more")
    for photo in list(photos.iterdir()):  # a clinic needs 50 images to take part
        Image.open(photo).rotate(90).save(photos / photo.name.replace("SYN", "TURNED"))
    port = find_free_port()
    calls = socket_tracer.trace_commands(examples, [line.format(port=port) for line in COMMANDS])
    assert socket_tracer.parse_addresses("\n".join(calls)) == {f"127.0.0.1:{port}"}
