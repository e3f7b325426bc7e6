"""Numbers and field orders of the TOSA 1.0 and 1.1 flatbuffer schema."""

from __future__ import annotations

#: An operator's number is its place here. Its attribute table has the same number.
OPERATORS = """
UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D
TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR
BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR
MAXIMUM MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE
RECIPROCAL RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX
REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER
SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE
VARIABLE_READ CONST_SHAPE
""".split()  # noqa: SIM905

DTYPES = (
    "unknown", "bool", "int4", "int8", "int16", "int32", "int48", "float32", "float16", "bfloat16",
    "shape", "float8_e4m3fn", "float8_e5m2", "float6_e2m3", "float6_e3m2", "float4_e2m1",
    "float8_e8m0fnu", "int64", "mxint8",
)  # fmt: skip

_CONVOLUTION = "pad:ints stride:ints dilation:ints local_bound:? acc_type:I"
_ATTRIBUTES = {
    "ARGMAX REDUCE_MAX REDUCE_MIN": "axis:i nan_mode:I",
    "REDUCE_ALL REDUCE_ANY REDUCE_PRODUCT REDUCE_SUM CONCAT REVERSE": "axis:i",
    "AVG_POOL2D": "kernel:ints stride:ints pad:ints acc_type:I",
    "MAX_POOL2D": "kernel:ints stride:ints pad:ints nan_mode:I",
    "CONV2D CONV3D DEPTHWISE_CONV2D": _CONVOLUTION,
    "TRANSPOSE_CONV2D": "out_pad:ints stride:ints local_bound:? acc_type:I",
    "FFT2D": "inverse:? local_bound:?",
    "RFFT2D": "local_bound:?",
    "CLAMP": "min_val:bytes max_val:bytes nan_mode:I",
    "ARITHMETIC_RIGHT_SHIFT": "round:?",
    "MAXIMUM MINIMUM": "nan_mode:I",
    "TRANSPOSE": "perms:ints",
    "RESIZE": "mode:I",
    "RESCALE": "scale32:? rounding_mode:I per_channel:? input_unsigned:? output_unsigned:?",
    "CUSTOM": "operator_name:text domain_name:text implementation_attrs:bytes",
    "COND_IF": "then_graph:graph else_graph:graph",
    "WHILE_LOOP": "cond_graph:graph body_graph:graph",
}
#: Each attribute's name and kind, in field order. One-letter kinds are `struct` codes.
ATTRIBUTES = {
    operator: [tuple(field.split(":")) for field in fields.split()]
    for operators, fields in _ATTRIBUTES.items()
    for operator in operators.split()
}

_PARAMETERS = {
    "CONV2D CONV3D DEPTHWISE_CONV2D TRANSPOSE_CONV2D": (1, "weight bias input_zp weight_zp"),
    "AVG_POOL2D NEGATE": (1, "input_zp output_zp"),
    "MATMUL": (2, "a_zp b_zp"),
    "MUL": (2, "shift"),
    "TABLE": (1, "table"),
    "RESCALE": (1, "multiplier shift input_zp output_zp"),
    "PAD": (1, "padding pad_const"),
    "RESHAPE": (1, "shape"),
    "SLICE": (1, "start size"),
    "TILE": (1, "multiples"),
    "RESIZE": (1, "scale offset border"),
}
#: How many operands are data, and the names of those that follow them.
PARAMETERS = {
    operator: (count, names.split())
    for operators, (count, names) in _PARAMETERS.items()
    for operator in operators.split()
}
