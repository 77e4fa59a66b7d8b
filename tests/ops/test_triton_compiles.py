"""Every Triton kernel compiles for an H100, with the arguments that its op really passes. No GPU is needed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from ccm_gpu import ops
from ccm_gpu.svm.exact import class_signs, solve_exact

triton = pytest.importorskip("triton")


def test_every_kernel_compiles_for_sm_90():
    # Triton decides on import whether to interpret, so compiling needs a process of its own.
    environment = os.environ | {"TRITON_INTERPRET": "0", "CCM_GPU_KERNELS": "triton"}
    result = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    sources = "".join(path.read_text() for path in Path(ops.__file__).parent.rglob("*_triton.py"))
    launched = set(re.findall(r"^\s+(_\w+)\[.*\]\(", sources, re.MULTILINE))
    assert launched and set(result.stdout.split()) == launched


def compile_instead_of_running(kernel, *arguments, grid, warmup, **named):
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import mangle_type

    constants = {name: name == "NATIVE" or value for name, value in named.items() if name.isupper()}
    options = {name: value for name, value in named.items() if not name.isupper()}
    signature = dict(zip(kernel.arg_names, map(mangle_type, arguments), strict=False))
    source = triton.compiler.ASTSource(kernel, signature | dict.fromkeys(constants, "constexpr"), constants)
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options).asm["cubin"]
    print(kernel.__name__)


if __name__ == "__main__":
    triton.JITFunction.run = compile_instead_of_running
    images, points, counts = torch.rand(2, 1, 40, 40), torch.randint(30, (2, 9, 2)), torch.randint(999, (5, 70))
    ops.salient_points(images)
    ops.relational_features(images, points)
    ops.cooccurrence(points, points[..., 0] % 20)
    ops.intersection_kernel(counts, counts)
    ops.intersection_kernel(counts.float(), counts.float())
    solve_exact(torch.eye(4), class_signs(torch.tensor([0, 1, 0, 1]), 2), torch.ones(1, 4), [1])
