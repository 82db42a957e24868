"""`annotate` beside a bare ResNet-18: python benchmarks/annotation_speed.py [DATA_FOLDER]

Rates are from files to events, on a real recording. Needs the `bench` extra.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from measuring import measure_call, measure_command

import ivfkit
from ivfkit.io.recordings.discovery import find_recordings

DATA = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data")
RECORDING = DATA / "timelapse/nantes/recordings/AAL839-6"
TIMES = {"interval": 15, "start": 1}


def measure_frame_rates(
    function: Callable[[], object], frame_count: int, repeats: int = 3
) -> tuple[float, float]:
    """Return the highest frames per second of `repeats` calls, in wall time and in CPU time."""
    durations = [measure_call(function)[:2] for _ in range(repeats)]
    return tuple(frame_count / np.min(durations, axis=0))


def measure_resnet_rates() -> tuple[float, float]:
    """Return the best rates over two memory layouts and three batch sizes, without decoding."""
    import torch
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    results = []
    for layout in (torch.contiguous_format, torch.channels_last):
        model = ResNetModel(config).eval().to(memory_format=layout)
        for batch in (1, 4, 16):
            images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=layout)
            with torch.inference_mode():
                passes = [images] * (16 // batch)
                results.append(measure_frame_rates(lambda m=model, p=passes: list(map(m, p)), 16))
    return tuple(np.max(results, axis=0))


def write_slide(slide: Path, well_count: int) -> None:
    """Write `well_count` wells of 7 planes and 1,000 frames, as symlinks to the real frames."""
    frames = find_recordings([RECORDING])[0].open()
    for well in range(1, well_count + 1):
        for plane in range(-45, 46, 15):
            directory = slide / f"WELL{well:02}" / f"F{plane}"
            directory.mkdir(parents=True)
            for number in range(1000):
                source = frames.get_file(number * len(frames) // 1000, 0)
                (directory / f"{number + 1:03}.jpg").symlink_to(source.resolve())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for wells in (1, 6):
            write_slide(slide := Path(scratch, f"slide{wells}"), wells)
            seconds, _, megabytes, _ = measure_command(
                "annotate", slide, "--interval", 10, "--start", 1, "--json"
            )
            print(
                f"command, {wells} x 7 planes x 1,000 frames: {1000 * wells / seconds:.0f} a "
                f"second, {megabytes:.0f} MB (target 600, and flat)"
            )
    frames = find_recordings([RECORDING])[0].open()
    annotation_rates = measure_frame_rates(lambda: ivfkit.annotate(RECORDING, **TIMES), len(frames))
    decoding = measure_frame_rates(
        lambda: [frames.read(i) for i in range(len(frames))], len(frames), 1
    )
    resnet_rates = measure_resnet_rates()
    print(f"{'frames a second':28}{'by the clock':>14}{'by CPU time':>14}")
    for name, (wall, cpu) in {
        "annotate": annotation_rates,
        "ResNet-18": resnet_rates,
        "decoding alone, one thread": decoding,
    }.items():
        print(f"{name:28}{wall:14.0f}{cpu:14.0f}")
    wall_ratio, cpu_ratio = np.divide(annotation_rates, resnet_rates)
    print(f"{'ratio (target 10)':28}{wall_ratio:14.1f}{cpu_ratio:14.1f}")
