"""What the worker process runs. It imports nothing of graphlint's."""

from __future__ import annotations

import csv
import ctypes
import os
import pickle
import signal
import sys
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np


def vela(arguments: list[str], folder: str) -> None:
    from ethosu.vela.vela import main

    os.chdir(folder)
    status = main(arguments)
    if status:
        raise RuntimeError(f"exit status {status}")


def estimate(model: str, flags: list[str], folder: str, by_layer: bool) -> tuple[Any, ...]:
    """Vela's summary, what it compiled, its layers, and the operators that those came from."""
    output = Path(model).parent
    detail = ["--verbose-performance", "--enable-debug-db"] if by_layer else []
    vela([*flags, *detail, f"--output-dir={output}", model], folder)
    (summary,) = output.glob("*_summary_*.csv")
    tables = {
        table.get("name"): table.text or ""
        for database in output.glob("*_debug.xml")
        for table in ElementTree.parse(database).iter("table")
    }
    layers = [_rows(tables.get(name, "")) for name in ("perf", "source")]
    arrays = {}
    with np.load(output / f"{Path(model).stem}_vela.npz") as compiled:
        for key in compiled:
            # Some entries are pickles, which ExecuTorch does not read either.
            with suppress(ValueError):
                arrays[key] = compiled[key]
    # Vela stores them as one string.
    arrays["weight_data"] = np.frombuffer(arrays["weight_data"].tobytes(), np.uint8)
    return _rows(summary.read_text())[0], arrays, *layers


def weights(stream: bytes) -> bytes:
    from ethosu import mlw_codec

    return array("h", mlw_codec.decode(bytearray(stream))).tobytes()


def _rows(text: str) -> list[dict[str, str]]:
    return list(csv.DictReader(text.strip().splitlines()))


def reference(tosa: bytes, inputs: list[Any]) -> list[bytes] | None:
    """The outputs, or None where TOSA leaves the result undefined."""
    import tosa_reference_model as model

    outputs, status = model.run(tosa, inputs)
    if status == model.GraphStatus.TOSA_ERROR:
        raise RuntimeError("the graph is not valid TOSA")
    return [o.tobytes() for o in outputs] if status == model.GraphStatus.TOSA_VALID else None


def validate(tosa: bytes) -> None:
    """The reference model checks a graph's types and attributes before it looks at the inputs."""
    try:
        reference(tosa, [])
    except ValueError as error:
        if "Invalid inputs" not in str(error):
            raise


@cache
def _runtime() -> Any:
    # With this, a release that can do without torch does.
    os.environ["EXECUTORCH_PYBINDINGS_TENSOR_OUTPUT"] = "executorch"
    bindings = import_module("executorch.extension.pybindings.portable_lib")
    libraries = Path(bindings.__file__ or "").parents[2].glob("lib/*kernels_quantized.*")
    if not [ctypes.CDLL(str(library)) for library in libraries]:
        import_module("executorch.kernels.quantized")
    return bindings


def kernels() -> list[str]:
    return list(_runtime()._get_operator_names())


#: The programs that ran last, each with its size.
_LOADED: dict[Any, tuple[Any, int]] = {}
_MAX_LOADED_BYTES = 2**30


def _held(key: Any, loaded: Any = None, size: int = 0) -> Any:
    """What is kept under a key, or None. `loaded` is kept first."""
    if loaded or key in _LOADED:
        _LOADED[key] = (loaded, size + 2**18) if loaded else _LOADED.pop(key)
    while loaded and len(_LOADED) > 1 and sum(n for _, n in _LOADED.values()) > _MAX_LOADED_BYTES:
        del _LOADED[next(iter(_LOADED))]
    return _LOADED.get(key, (None,))[0]


def execute(key: Any, program: bytes | None, arena: Any) -> Any:
    """The arena after a call, and the shapes of the other outputs. None for a key that is not held."""
    # A module reads from the program's bytes, and does not keep them alive.
    loaded = program and (_runtime()._load_for_executorch_from_buffer(program), program)
    if not (loaded := _held(key, loaded, len(program or b"") + arena.nbytes)):
        return None
    torch = sys.modules.get("torch")
    after, *outputs = loaded[0].forward([torch.from_numpy(arena) if torch else arena])
    return np.asarray(after), [tuple(output.shape) for output in outputs]


def tflite_part(model: bytes, span: range, inputs: list[int], outputs: list[int]) -> bytes:
    """Some operators of a TFLite model's main graph, as a model with no memory plan."""
    import flatbuffers
    from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

    whole = schema.ModelT.InitFromPackedBuf(model, 0)
    graph = whole.subgraphs[0]
    operators = graph.operators[span.start : span.stop]
    ends = (end for o in operators for end in (o.inputs, o.outputs, o.intermediates))
    used = sorted({*inputs, *outputs, *(i for end in ends if end is not None for i in end)} - {-1})
    numbers = {old: new for new, old in enumerate(used)} | {-1: -1}
    graph.tensors, graph.operators = [graph.tensors[index] for index in used], operators
    graph.inputs, graph.outputs = ([numbers[i] for i in side] for side in (inputs, outputs))
    codes = []
    for operator in operators:
        for side in ("inputs", "outputs", "intermediates"):
            if getattr(operator, side) is not None:
                setattr(operator, side, [numbers[index] for index in getattr(operator, side)])
        codes.append(whole.operatorCodes[operator.opcodeIndex])
        operator.opcodeIndex = len(codes) - 1
    read = {tensor.buffer for tensor in graph.tensors}
    whole.buffers = [b if i in read else schema.BufferT() for i, b in enumerate(whole.buffers)]
    whole.subgraphs, whole.operatorCodes = [graph], codes
    whole.metadata = whole.metadataBuffer = whole.signatureDefs = None
    builder = flatbuffers.Builder(0)
    builder.Finish(whole.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def interpret(key: Any, model: bytes | None, arena: int, inputs: list[Any], count: int) -> Any:
    """One call on TFLite Micro, which gives `count` outputs. None for a key that is not held."""
    from tflite_micro import runtime

    loaded = model and (runtime.Interpreter.from_bytes(model, arena_size=arena), model)
    if not (loaded := _held(key, loaded, arena)):
        return None
    for index, value in enumerate(inputs):
        loaded[0].set_input(value, index)
    loaded[0].invoke()
    return [np.array(loaded[0].get_output(index)) for index in range(count)]


def serve(release_memory: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while True:
        try:
            job, args = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer: tuple[bool | None, Any] = (
                True,
                (globals()[job] if isinstance(job, str) else job)(*args),
            )
        except (OSError, ElementTree.ParseError) as error:
            # A file that Vela left cut off, or could not write: no fault of the model's.
            answer = None, f"{type(error).__name__}: {error}"
        except (Exception, SystemExit) as error:
            answer = False, f"failed ({type(error).__name__}: {error})"
        sys.stdout.flush()
        if sys.platform != "win32":
            ctypes.CDLL(None).fflush(None)
        pickle.dump(answer, answers)
        answers.flush()
        del answer, args
        release_memory()
