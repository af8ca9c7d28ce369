"""Compiles the Triton kernels for a GPU that need not be present: `python -m ... ARCH [PATTERN]` prints JSON.

The public operators run on CPU tensors, through Triton's own specialisation, and stop short of the launch.
"""

import json
import re
import subprocess
import sys
import tempfile
import warnings
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from jagrank.kernels import dispatch, fractal, jagged_attention
from jagrank.models.scoring.batch import Query, end_to_end, pack
from tests.fractal.compare import parts_of
from tests.fractal.fused_programs import FUSED
from tests.models.gpu_scorers import history, on_the_cpu, with_kernels

from .compare import map_values, random_rows, values_of
from .operators import NAMES, case

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def differentiate(operator, dtype, arguments, **options):
    leaves = {
        name: map_values(lambda v: v.to(DTYPES[dtype]).requires_grad_(), x) for name, x in arguments.items()
    }
    out = values_of(operator(**leaves, **options))
    out.backward(torch.zeros_like(out))


def interaction(name, dtype, *widths):
    def call(lengths):
        operator, arguments = case(name, lengths, *widths)
        differentiate(operator, dtype, arguments)

    return f"{name}/{dtype}/{widths[0]}", call


def attention(dtype, size, variant):
    def call(lengths):
        x, numbers, table = random_rows(lengths, 2, size), torch.arange(sum(lengths)), torch.zeros(2, 64)
        options = {
            "full": {},
            "causal": {"causal": True},
            "limited": {"key_limit": numbers, "window": 100},
            "hstu": {
                "causal": True,
                "silu_divisor": 512,
                "position_bias": table,
                "time_bias": table,
                "q_times": numbers,
            },
        }
        differentiate(jagged_attention, dtype, {"q": x, "k": x, "v": x}, **options[variant])

    return f"attention/{dtype}/{size}/{variant}", call


def fused(name, width):
    """A fractal program's generated kernels. One program serves every batch, as in a model."""
    build = FUSED[name]
    program = fractal.compile(build(width, [])[0])

    def call(lengths):
        parts = parts_of(program(*build(width, lengths)[1]))
        sum(leaves.sum() for leaves, _ in parts).backward()

    return f"fused-{name}/float32/{width}", call


def serving(dtype, **shape):
    """The transformer's forward, with its history cache."""

    def call(lengths):
        scorer = with_kernels(on_the_cpu(**shape), DTYPES[dtype], 1 << 20, torch.device("cpu"))
        queries = [Query(history(np.random.default_rng(0), n), np.arange(n)) for n in lengths if n]
        offsets = end_to_end([query.candidates for query in queries])[1]
        scorer.forward.rank(scorer.table.vectors, pack(queries, scorer.table), offsets)

    return "/".join(["serving", dtype, *map(str, shape.values())]), call


# One case of each kernel, for every run of the tests.
CASES = dict(
    [
        attention("bfloat16", 64, "causal"),
        attention("float32", 50, "hstu"),
        *(interaction(name, "bfloat16", 64, 128) for name in NAMES),
        fused("gated_scan", 64),
        fused("summed_pairs", 5),
        serving("bfloat16", width=64),
    ]
)
# For `make gpu-compile`. With those above, they reach each entry in the tables of tilings.
MORE_CASES = dict(
    [
        attention("float16", 128, "full"),
        attention("bfloat16", 256, "causal"),
        attention("float16", 25, "limited"),
        attention("bfloat16", 128, "hstu"),
        attention("bfloat16", 256, "hstu"),
        attention("float32", 128, "causal"),
        attention("float32", 256, "causal"),
        *(interaction(name, "float32", 50, 25) for name in NAMES if "bmm" in name),
        interaction("jagged_softmax", "float32", 50),
        interaction("segment_max", "float32", 50),
        interaction("array_jagged_bmm_jagged_out", "float16", 25),
        interaction("jagged_softmax", "float16", 1),
        fused("matrix_leaves", 5),
        serving("float32", width=64),
        serving("float16", width=64, heads=1, predicted=()),
        serving("float16", width=50, heads=1),
        *(serving(dtype, width=256, heads=heads) for dtype in ("float32", "bfloat16") for heads in (1, 2)),
    ]
)


def describe(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(kernel.asm["cubin"])
        cubin.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name], text=True
        )
    ptx = kernel.asm["ptx"]
    return {
        "name": kernel.name,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": kernel.metadata.shared,
        "multiplies": "tt.dot" in kernel.asm["ttir"],
        "matrix_instructions": "wgmma" in ptx or "mma.sync" in ptx,
        "tf32": ".tf32" in ptx,
    }


def main(arch, pattern=""):
    target = GPUTarget("cuda", int(arch), 32)
    absent_card = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(absent_card)
    triton.knobs.compilation.disable_line_info = True  # it takes time, and only profilers read it
    warnings.filterwarnings("error", ".* runs unfused")
    dispatch.backend_for = lambda _: "triton"
    run, used = triton.JITFunction.run, {}

    def compile_only(function, *arguments, warmup, **options):
        kernel = run(function, *arguments, warmup=True, **options)
        used[kernel.hash] = kernel

    triton.JITFunction.run = compile_only
    report = {}
    for name, call in (CASES | MORE_CASES).items():
        if re.search(pattern, name) if pattern else name in CASES:
            used.clear()
            call([300, 0, 17])
            kernels = list(used.values())
            for lengths in [1], [16] * 16, [1024, 3]:
                call(lengths)
            report[name] = {"kernels": list(map(describe, kernels)), "recompiled": len(used) - len(kernels)}
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
