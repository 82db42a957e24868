"""The shipped grader's network in PyTorch: the segmenter's encoder and decoder, with more heads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivfkit.domain.embryo import Region, Stage
from ivfkit.imaging.training.architecture import SegmenterNet, create_conv_unit

EMBEDDING_SIZE = 256
# Stage logits with "no embryo" last; "negative" and "blurred" logits; the four grade latents.
HEAD_SIZES = (len(Stage) + 1, 2, 4)


class GraderNet(SegmenterNet):
    """Maps `[view, 1, row, column]`, in multiples of 16 pixels, to maps and logits.

    The maps, at half the input's size, have a logit for each `Region` and then the log density of
    trophectoderm cells. `HEAD_SIZES` splits the logits.
    """

    def __init__(self) -> None:
        super().__init__()
        self.maps = nn.Conv2d(48, 4 * (len(Region) + 1), 1)
        self.classes[2] = nn.Linear(192, HEAD_SIZES[0])
        self.grading = nn.Sequential(
            create_conv_unit(256, 192, 3, 2), create_conv_unit(192, 256, 1)
        )
        self.embedding = nn.Linear(256 + 256 + 48, EMBEDDING_SIZE)
        self.head = nn.Linear(EMBEDDING_SIZE, sum(HEAD_SIZES[1:]))

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        encoded, decoded, summary = self.compute_features(views)
        pooled = [x.mean(dim=(2, 3)) for x in (encoded, self.grading(encoded), decoded)]
        embedding = torch.relu(self.embedding(torch.cat(pooled, dim=1)))
        logits = torch.cat([self.classes(summary), self.head(embedding)], dim=1)
        return functional.pixel_shuffle(self.maps(decoded), 2), logits
