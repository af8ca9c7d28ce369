"""The padded transformer under each compiler, in float32, on as many threads as torch has."""

import logging
import shutil
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from jagrank.models.scoring.batch import JaggedBatch
from jagrank.models.scoring.forward import Forward
from jagrank.models.scoring.scorer import Scorer

from ..padded import Padded, inputs_of

Run = Callable[..., np.ndarray]
_NAMES = "columns", "last", "listed"


def installed() -> list[str]:
    there = {"onnxruntime": find_spec("onnxscript"), "openvino": find_spec("openvino")}
    return [name for name, found in (there | {"torch.compile": shutil.which("g++")}).items() if found]


class Compiled(Forward):
    def __init__(self, scorer: Scorer, compiler: str, folder: Path) -> None:
        """What is exported stays in `folder`, for other processes."""
        super().__init__(scorer.network)
        module = Padded(scorer.network, scorer.table.vectors.clone(), torch.float32, as_complex=False)
        compile_with = {"onnxruntime": _onnxruntime, "openvino": _openvino, "torch.compile": _inductor}
        self._run = compile_with[compiler](module.eval(), folder)

    def rank(self, rows: Tensor, batch: JaggedBatch, offsets: np.ndarray) -> np.ndarray:
        parts = self._run(*inputs_of(batch))
        return parts.reshape(-1, parts.shape[-1])


def _example() -> tuple[Tensor, ...]:
    return tuple(torch.zeros(shape, dtype=torch.int64) for shape in ((3, 4, 9), (4,), (4, 7)))


def _onnxruntime(module: Padded, folder: Path) -> Run:
    import onnxruntime

    if not (file := folder / "peer.onnx").exists():
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        free = torch.export.Dim.DYNAMIC
        shapes = {1: free, 2: free}, {0: free}, {0: free, 1: free}
        # From this operator set on, attention stays one operator.
        options = {"input_names": _NAMES, "dynamic_shapes": shapes, "opset_version": 23, "verbose": False}
        torch.onnx.export(module, _example(), file, **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.add_session_config_entry("session.force_spinning_stop", "1")  # or it would slow the next turn
    session = onnxruntime.InferenceSession(file, settings, ["CPUExecutionProvider"])
    used = {given.name for given in session.get_inputs()}
    return lambda *x: session.run(None, {k: v for k, v in zip(_NAMES, x, strict=True) if k in used})[0]


def _openvino(module: Padded, folder: Path) -> Run:
    import openvino

    if not (file := folder / "peer.xml").exists():
        shapes = [[3, -1, -1], [-1], [-1, -1]]
        model = openvino.convert_model(module, example_input=_example(), input=shapes)
        openvino.save_model(model, file, compress_to_fp16=False)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    # Pinned, every single-threaded process would take the first core.
    compiled = openvino.compile_model(file, "CPU", settings | {"ENABLE_CPU_PINNING": False})
    request = compiled.create_infer_request()
    return lambda *inputs: request.infer(list(inputs), share_inputs=True)[0]


def _inductor(module: Padded, _: Path) -> Run:
    compiled = torch.compile(module, dynamic=True, fullgraph=True)
    return lambda *inputs: compiled(*map(torch.from_numpy, inputs)).numpy()
