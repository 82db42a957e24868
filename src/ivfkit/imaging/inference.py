"""Inference with ONNX Runtime."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from ivfkit.domain.errors import InputError
from ivfkit.domain.typing import FloatArray

# ONNX Runtime sends telemetry unless this is set before it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

CPU, GPU = "CPUExecutionProvider", "CUDAExecutionProvider"
INPUT_NAME = "views"
_GPU_FAILURE = "The GPU could not be started. Check CUDA, or leave out --gpu."
requested_provider = ContextVar("provider", default=CPU)


@contextmanager
def use_gpu(enabled: bool) -> Iterator[None]:
    """Run the networks that this thread loads inside the block on the GPU, if `enabled`."""
    if enabled and GPU not in onnxruntime.get_available_providers():
        raise InputError("--gpu needs CUDA, and onnxruntime-gpu in place of onnxruntime.")
    with requested_provider.set(GPU if enabled else CPU):
        yield


class OnnxSession:
    """A thread-safe session that uses one core a call.

    `weights` supplies the initializers that `graph` declares as external.
    """

    def __init__(
        self, graph: bytes, provider: str = CPU, weights: Mapping[str, FloatArray] | None = None
    ) -> None:
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        if weights:
            values = [onnxruntime.OrtValue.ortvalue_from_numpy(w) for w in weights.values()]
            options.add_external_initializers(list(weights), values)
        # By default the runtime silently falls back to the CPU when a provider fails.
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=[provider], enable_fallback=False
            )
        except RuntimeError as error:
            raise InputError(_GPU_FAILURE) if provider == GPU else error from None
        self.provider: str = self._session.get_providers()[0]
        if self.provider != provider:
            raise InputError(_GPU_FAILURE)
        self.name: str = self._session.get_modelmeta().graph_name

    def __call__(self, views: FloatArray) -> list[FloatArray]:
        """Return the graph's outputs for `views[view, row, column]`."""
        outputs: list[FloatArray] = self._session.run(None, {INPUT_NAME: views[:, None]})
        return outputs
