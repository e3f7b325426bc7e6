"""A `.pte` on the wheel's own `Module`. Only the NPU is graphlint's."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import executorch.exir
import numpy as np
import pytest

from graphlint.ethosu.executor import Executor
from graphlint.formats.vela_blob import describe_delegate

WHEEL = Path(executorch.exir.__file__).parents[1]
POINTERS = ctypes.POINTER(ctypes.c_void_p)


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, POINTERS)
def _npu(data, size, tensors):
    raw = memoryview(ctypes.string_at(data, size))
    blob = describe_delegate("EthosUBackend", {}, raw, lambda _: None).blob
    inputs = [ctypes.string_at(tensors[at], entry.size) for at, entry in enumerate(blob.inputs)]
    for at, result in enumerate(Executor(blob).run(inputs), len(inputs)):
        ctypes.memmove(tensors[at], result, len(result))


@cache
def _library():
    if not shutil.which("g++") or not (WHEEL / "lib/libexecutorch.so").exists():
        pytest.skip("this needs g++, and a wheel that ships libexecutorch.so")
    for kernels in sorted((WHEEL / "lib").glob("libexecutorch_kernels_[oq]*.so")):
        ctypes.CDLL(kernels, ctypes.RTLD_GLOBAL)
    headers = WHEEL / "include", WHEEL / "include/executorch/runtime/core/portable_type/c10"
    with tempfile.TemporaryDirectory() as folder:
        command = [
            "g++", "-std=c++17", "-shared", "-fPIC", "-DC10_USING_CUSTOM_GENERATED_MACROS",
            *(f"-I{path}" for path in headers), Path(__file__).with_suffix(".cpp"),
            f"-L{WHEEL}/lib", f"-Wl,-rpath,{WHEEL}/lib", "-lexecutorch", "-o", f"{folder}/device.so",
        ]  # fmt: skip
        subprocess.run(command, check=True)
        library = ctypes.CDLL(f"{folder}/device.so")
    library.open_device.restype, library.call.restype = ctypes.c_void_p, ctypes.c_long
    library.set_npu(_npu)
    return library


class Device:
    """With `ram`, the arenas start full of that byte. Methods are loaded on first use."""

    def __init__(self, pte, folder, ram=-1):
        (path := Path(tempfile.mkdtemp(dir=folder), "model.pte")).write_bytes(pte)
        self.handle, self.loaded = ctypes.c_void_p(_library().open_device(bytes(path), ram)), set()

    def load(self, *methods):
        for method in (method for method in methods if method not in self.loaded):
            assert _library().load(self.handle, method.encode()) == 0
            self.loaded.add(method)
        return self

    def run(self, *inputs, method="forward"):
        """The last output, as flat floats."""
        arrays, output = list(map(np.ascontiguousarray, inputs)), np.zeros(2**16, np.float32)
        pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
        self.load(method)
        size = _library().call(self.handle, method.encode(), pointers, output.ctypes)
        assert size > 0
        return output[: size // 4]
