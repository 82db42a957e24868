"""The multilayer perceptrons of the genetic search.

A search trains thousands. At this size scikit-learn's spend most of their time on validation, and
they cannot mask a missing target, which ICM and TE are in an early blastocyst.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ivfkit.domain.typing import FloatArray

ArrayFunction = Callable[[FloatArray], FloatArray]
# Each transfer function, with its derivative as a function of its output.
TRANSFERS: dict[str, tuple[ArrayFunction, ArrayFunction]] = {
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "logistic": (lambda x: 0.5 + 0.5 * np.tanh(x / 2), lambda y: y * (1 - y)),
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "linear": (lambda x: x, np.ones_like),
}
OPTIMISERS = ("momentum", "adam", "rprop")


@dataclass(frozen=True)
class PerceptronDesign:
    neurons: tuple[int, ...]
    learning_rate: float
    transfer: str
    optimiser: str
    weight_decay: float


class Perceptron:
    """All weights lie in the one vector `flat`, of which `layers` are views."""

    def __init__(self, design: PerceptronDesign, inputs: int, outputs: int) -> None:
        self.design = design
        self._shapes = [(a + 1, b) for a, b in pairwise((inputs, *design.neurons, outputs))]
        self.flat = np.zeros(sum(a * b for a, b in self._shapes), np.float32)
        self.layers = self._split_layers(self.flat)

    def _split_layers(self, flat: FloatArray) -> list[FloatArray]:
        """Return each layer's weights in `flat`, with its biases as the last row."""
        parts = np.split(flat, np.cumsum([a * b for a, b in self._shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _compute_activations(self, inputs: FloatArray) -> list[FloatArray]:
        values, transfer = [inputs], TRANSFERS[self.design.transfer][0]
        for layer in self.layers[:-1]:
            values.append(transfer(values[-1] @ layer[:-1] + layer[-1]))
        return [*values, values[-1] @ self.layers[-1][:-1] + self.layers[-1][-1]]

    def __call__(self, inputs: FloatArray) -> FloatArray:
        return self._compute_activations(inputs)[-1]

    def train(
        self, inputs: FloatArray, targets: FloatArray, rng: np.random.Generator
    ) -> Iterator[int]:
        """Minimize the squared error in full batches from a random start; yield each epoch."""
        for layer in self.layers:
            layer[:-1] = rng.normal(0, 0.5 / np.sqrt(len(layer)), layer[:-1].shape)
        gradient = np.zeros_like(self.flat)
        parts, derivative = self._split_layers(gradient), TRANSFERS[self.design.transfer][1]
        weight = (~np.isnan(targets) / len(targets)).astype(np.float32)
        targets = np.nan_to_num(targets).astype(np.float32)
        decay = np.zeros_like(self.flat)
        for part in self._split_layers(decay):
            part[:-1] = self.design.weight_decay
        for epoch, step in enumerate(_iterate_optimizer_steps(self.design, gradient), start=1):
            values = self._compute_activations(inputs)
            error = (values[-1] - targets) * weight
            for index in reversed(range(len(self.layers))):
                np.matmul(values[index].T, error, out=parts[index][:-1])
                parts[index][-1] = error.sum(axis=0)
                if index:
                    error = error @ self.layers[index][:-1].T * derivative(values[index])
            gradient += decay * self.flat
            self.flat -= step()
            yield epoch


def _iterate_optimizer_steps(
    design: PerceptronDesign, gradient: FloatArray
) -> Iterator[Callable[[], FloatArray]]:
    """Yield, for each epoch, the function that returns the update for the current `gradient`."""
    rate, epoch = np.float32(design.learning_rate), 0
    mean, square = np.zeros_like(gradient), np.zeros_like(gradient)
    sizes = np.full_like(gradient, rate)

    def step_momentum() -> FloatArray:
        mean[:] = 0.9 * mean + gradient / max(1, float(np.linalg.norm(gradient)))
        return 5 * rate * mean

    def step_adam() -> FloatArray:
        mean[:] += 0.1 * (gradient - mean)
        square[:] += 0.01 * (gradient * gradient - square)
        bias_correction = (1 - 0.99**epoch) ** 0.5 / (1 - 0.9**epoch)
        step: FloatArray = rate * bias_correction * mean / (np.sqrt(square) + 1e-8)
        return step

    def step_rprop() -> FloatArray:
        signs = np.sign(gradient)
        sign_agreement = signs * mean
        np.clip(
            sizes * (1 + 0.35 * sign_agreement - 0.15 * sign_agreement * sign_agreement),
            1e-6,
            10 * rate,
            out=sizes,
        )
        mean[:] = signs * (sign_agreement >= 0)
        return sizes * mean

    step = {"momentum": step_momentum, "adam": step_adam, "rprop": step_rprop}[design.optimiser]
    while True:
        epoch += 1
        yield step
