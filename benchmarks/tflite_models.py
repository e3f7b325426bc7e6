"""Seeded TFLite models of a few integer operators, built with TFLite's own schema classes."""

import flatbuffers
import numpy as np
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

KINDS = """
conv depthwise dense transpose_conv add sub mul minimum maximum squared_difference max_pool
average_pool mean softmax tanh logistic leaky_relu prelu hard_swish relu6 abs exp concat pad
nearest bilinear requantize transpose slice
""".split()  # noqa: SIM905


class Graph:
    def __init__(self, seed, dtype):
        self.random, self.dtype = np.random.default_rng(seed), dtype
        self.levels = 2 ** (8 * np.dtype(dtype).itemsize)
        self.model, self.graph = schema.ModelT(), schema.SubGraphT()
        self.model.version, self.model.subgraphs = 3, [self.graph]
        self.model.buffers, self.model.operatorCodes = [schema.BufferT()], []
        self.graph.tensors, self.graph.operators, self.graph.inputs = [], [], []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def tensor(self, shape, dtype, scale=None, zero_point=0, data=None, axis=0):
        tensor = schema.TensorT()
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", [int(n) for n in shape]
        tensor.type = getattr(schema.TensorType, dtype.upper())
        if scale is not None:
            grid = tensor.quantization = schema.QuantizationParametersT()
            grid.scale, grid.quantizedDimension = list(np.float32(np.ravel(scale))), axis
            grid.zeroPoint = [int(zero_point)] * len(grid.scale)
        if data is not None:
            self.model.buffers.append(buffer := schema.BufferT())
            buffer.data = np.frombuffer(np.asarray(data, dtype).tobytes(), np.uint8)
            tensor.buffer = len(self.model.buffers) - 1
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def activation(self, shape, span=None, zero_point=None):
        span = span or self.random.uniform(4, 12)
        drawn = self.random.integers(-30, 30) if zero_point is None else zero_point
        return self.tensor(shape, self.dtype, span / self.levels, drawn * (self.dtype == "int8"))

    def input(self, shape):
        self.graph.inputs.append(self.activation(shape))
        return self.graph.inputs[-1]

    def like(self, x, shape):
        grid = self.graph.tensors[x].quantization
        return self.tensor(shape, self.dtype, grid.scale[0], grid.zeroPoint[0])

    def integers(self, values):
        return self.tensor(np.shape(values), "int32", data=values)

    def weights(self, x, shape, axis, per_channel=True):
        channels = shape[axis]
        scales = self.random.uniform(0.5, 1, channels if per_channel else 1) / 127
        scales /= np.sqrt(np.prod(shape) / channels)
        values, biases = self.random.integers(-127, 128, shape), self.random.normal(size=channels)
        sums = np.float32(scales) * self.graph.tensors[x].quantization.scale[0]
        wide = "int32" if self.dtype == "int8" else "int64"
        weights = self.tensor(shape, "int8", scales, data=values, axis=axis)
        return weights, self.tensor([channels], wide, sums, data=biases / 4 / sums)

    def operator(self, name, inputs, output, options=None, **fields):
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        operator.opcodeIndex, operator.inputs = len(self.model.operatorCodes), list(inputs)
        operator.outputs = [output]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            vars(operator.builtinOptions).update(fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return output

    def layer(self, kind, x):
        shape = _, height, width, depth = self.graph.tensors[x].shape
        new, op, name = self.activation, self.operator, kind.upper()
        stride, taps, out = self.pick(1, 2), self.pick(1, 2, 3), self.pick(3, 8, 20)
        strided = [1, -(-height // stride), -(-width // stride)]
        window = {"strideW": stride, "strideH": stride, "fusedActivationFunction": self.pick(0, 1)}
        if kind == "conv":
            operands = x, *self.weights(x, [out, taps, taps, depth], 0)
            return op("CONV_2D", operands, new([*strided, out]), "Conv2D", **window)
        if kind == "depthwise":
            operands, y = (x, *self.weights(x, [1, taps, taps, depth], 3)), new([*strided, depth])
            return op("DEPTHWISE_CONV_2D", operands, y, "DepthwiseConv2D", depthMultiplier=1, **window)  # fmt: skip
        if kind == "dense":
            operands, y = (x, *self.weights(x, [out, depth], 0, False)), new([*shape[:3], out])
            return op("FULLY_CONNECTED", operands, y, "FullyConnected", keepNumDims=True)
        if kind == "transpose_conv":
            size, (weights, bias) = [1, 2 * height, 2 * width, out], self.weights(x, [out, 3, 3, depth], 0)  # fmt: skip
            operands = self.integers(size), weights, x, bias
            return op(name, operands, new(size), "TransposeConv", strideW=2, strideH=2)
        if kind in ("add", "sub", "mul", "squared_difference"):
            other = self.input(self.pick(shape, [1, 1, 1, depth]))
            return op(name, (x, other), new(shape, 20), kind.title().replace("_", ""))
        if kind in ("minimum", "maximum"):
            self.graph.inputs.append(other := self.like(x, shape))
            return op(name, (x, other), self.like(x, shape))
        if kind in ("max_pool", "average_pool"):
            y = self.like(x, [*strided, depth])
            return op(f"{name}_2D", [x], y, "Pool2D", filterWidth=taps, filterHeight=taps, **window)
        if kind == "mean":
            return op(name, (x, self.integers([1, 2])), new([1, 1, 1, depth], 3), "Reducer", keepDims=True)  # fmt: skip
        if kind in ("softmax", "logistic", "tanh"):
            y = new(shape, 2, 0) if kind == "tanh" or self.dtype == "int16" else new(shape, 1, -128)
            return op(name, [x], y, *["Softmax"] * (kind == "softmax"), beta=1.0)
        if kind == "leaky_relu":
            return op(name, [x], new(shape), "LeakyRelu", alpha=self.pick(0.01, 0.2, 0.3))
        if kind == "prelu":
            slopes = self.random.integers(-self.levels // 2, self.levels // 2, depth)
            alpha = self.tensor([1, 1, depth], self.dtype, 1 / self.levels, data=slopes)
            return op(name, (x, alpha), new(shape))
        if kind == "concat":
            y = self.like(x, [*shape[:3], 2 * depth])
            return op("CONCATENATION", (x, x), y, "Concatenation", axis=3)
        if kind == "pad":
            sides = self.integers([[0, 0], [1, 0], [1, 2], [0, 0]])
            return op(name, (x, sides), self.like(x, [1, height + 1, width + 3, depth]), "Pad")
        if kind in ("nearest", "bilinear"):
            size = [2 * height, 2 * width]
            options = "ResizeBilinear" if kind == "bilinear" else "ResizeNearestNeighbor"
            name = "RESIZE_BILINEAR" if kind == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
            y = self.like(x, [1, *size, depth])
            return op(name, (x, self.integers(size)), y, options, halfPixelCenters=self.pick(0, 1))
        if kind == "transpose":
            y = self.like(x, [1, width, height, depth])
            return op(name, (x, self.integers([0, 2, 1, 3])), y, "Transpose")
        if kind == "slice":
            size = [1, height, width, -(-depth // 2)]
            operands = x, self.integers([0, 0, 0, depth // 2]), self.integers(size)
            return op(name, operands, self.like(x, size), "Slice")
        y = self.like(x, shape) if kind == "relu6" else new(shape)
        return op("QUANTIZE" if kind == "requantize" else name, [x], y)


def model(seed, kinds=None, dtype=None):
    """The file's bytes, the kinds of its operators, and one call's inputs."""
    graph = Graph(seed, dtype or ("int8", "int16")[seed % 3 == 0])
    kinds = kinds or [graph.pick(*KINDS) for _ in range(graph.pick(1, 2, 3))]
    x = graph.input([1, graph.pick(4, 7, 12), graph.pick(4, 9), graph.pick(3, 8, 17)])
    for kind in kinds:
        x = graph.layer(kind, x)
    graph.graph.outputs, builder = [x], flatbuffers.Builder(0)
    builder.Finish(graph.model.Pack(builder), file_identifier=b"TFL3")
    most, shapes = graph.levels // 2, (graph.graph.tensors[i].shape for i in graph.graph.inputs)
    inputs = [graph.random.integers(-most, most, shape).astype(graph.dtype) for shape in shapes]
    return bytes(builder.Output()), kinds, inputs
