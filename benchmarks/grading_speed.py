"""`grade` beside a bare ResNet-50: python benchmarks/grading_speed.py [DATA_DIRECTORY]

It times the whole command on Kromp's blastocysts. Needs the `bench` extra.
"""

import sys
import tempfile
import time
from pathlib import Path

from measuring import measure_command

DATA = Path(sys.argv[1] if len(sys.argv) > 1 else "../shared/data")
IMAGES = sorted(DATA.glob("blastocysts/kromp-graded/*.jpg"))


def measure_resnet_rate() -> float:
    """Return images a second on all cores, without decoding, at the best layout and batch size."""
    import torch
    from transformers import ResNetConfig, ResNetModel

    rates = []
    for layout in (torch.contiguous_format, torch.channels_last):
        model = ResNetModel(ResNetConfig()).eval().to(memory_format=layout)
        for batch in (1, 4, 16):
            images = torch.randn(batch, 3, 224, 224).contiguous(memory_format=layout)
            with torch.inference_mode():
                model(images)
                start = time.perf_counter()
                for _ in range(48 // batch):
                    model(images)
            rates.append(48 / (time.perf_counter() - start))
    return max(rates)


if __name__ == "__main__":
    print(f"--help: {min(measure_command('--help').wall for _ in range(5)):.2f} s")
    print(f"one image: {min(measure_command('grade', IMAGES[0]).wall for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as directory:
        seconds = measure_command("rank", *IMAGES[:10], "-o", Path(directory, "cohort.html")).wall
    print(f"10 ranked to HTML: {seconds:.2f} s")
    seconds, _, megabytes, _ = measure_command("grade", IMAGES[0].parent, "--json")
    rate, peer_rate = len(IMAGES) / seconds, measure_resnet_rate()
    print(f"{len(IMAGES)} images: {rate:.1f} a second, {megabytes:.0f} MB")
    print(f"ResNet-50: {peer_rate:.1f} a second; ratio {rate / peer_rate:.1f}")
