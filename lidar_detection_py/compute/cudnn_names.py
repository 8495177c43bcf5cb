"""The numbers in cudnn_graph.h that cudnn.py needs. They are fixed for all of cuDNN 9."""

import ctypes
from enum import IntEnum

CROSS_CORRELATION = 1  # CUDNN_CROSS_CORRELATION
HEURISTICS = (3, 2)  # CUDNN_HEUR_MODE_A, then CUDNN_HEUR_MODE_FALLBACK


class ValueType(IntEnum):
    """Values of cudnnBackendAttributeType_t."""

    HANDLE = 0
    DATA_TYPE = 1
    BOOLEAN = 2
    INT64 = 3
    FLOAT = 4
    VOID_PTR = 6
    CONVOLUTION_MODE = 7
    HEUR_MODE = 8
    NUMERICAL_NOTE = 11
    POINTWISE_MODE = 14
    DESCRIPTOR = 15

    @property
    def c_type(self) -> "type[ctypes._SimpleCData]":
        return _C_TYPES.get(self, ctypes.c_int)  # the others are enums


_C_TYPES: "dict[ValueType, type[ctypes._SimpleCData]]" = {
    ValueType.HANDLE: ctypes.c_void_p,
    ValueType.BOOLEAN: ctypes.c_bool,
    ValueType.INT64: ctypes.c_int64,
    ValueType.FLOAT: ctypes.c_float,
    ValueType.VOID_PTR: ctypes.c_void_p,
    ValueType.DESCRIPTOR: ctypes.c_void_p,
}

# Values of cudnnBackendDescriptorType_t.
DESCRIPTORS = {
    "pointwise": 0,
    "convolution": 1,
    "engine": 2,
    "config": 3,
    "heuristic": 4,
    "plan": 5,
    "convolution_operation": 10,
    "pointwise_operation": 13,
    "graph": 15,
    "variant_pack": 16,
    "tensor": 17,
}

# For each of those, values of cudnnBackendAttributeName_t with their types.
ATTRIBUTES = {
    "pointwise": {
        "mode": (0, ValueType.POINTWISE_MODE),
        "compute_type": (1, ValueType.DATA_TYPE),
    },
    "convolution": {
        "compute_type": (100, ValueType.DATA_TYPE),
        "mode": (101, ValueType.CONVOLUTION_MODE),
        "dilations": (102, ValueType.INT64),
        "strides": (103, ValueType.INT64),
        "post_paddings": (104, ValueType.INT64),
        "pre_paddings": (105, ValueType.INT64),
        "spatial_dims": (106, ValueType.INT64),
    },
    "heuristic": {
        "mode": (200, ValueType.HEUR_MODE),
        "graph": (201, ValueType.DESCRIPTOR),
        "results": (202, ValueType.DESCRIPTOR),
    },
    "config": {"engine": (300, ValueType.DESCRIPTOR)},
    "plan": {
        "handle": (400, ValueType.HANDLE),
        "config": (401, ValueType.DESCRIPTOR),
        "workspace_size": (402, ValueType.INT64),
    },
    "convolution_operation": {
        "alpha": (700, ValueType.FLOAT),
        "beta": (701, ValueType.FLOAT),
        "convolution": (702, ValueType.DESCRIPTOR),
        "w": (703, ValueType.DESCRIPTOR),
        "x": (704, ValueType.DESCRIPTOR),
        "y": (705, ValueType.DESCRIPTOR),
    },
    "pointwise_operation": {
        "pointwise": (750, ValueType.DESCRIPTOR),
        "x": (751, ValueType.DESCRIPTOR),
        "b": (752, ValueType.DESCRIPTOR),
        "y": (753, ValueType.DESCRIPTOR),
    },
    "graph": {
        "handle": (800, ValueType.HANDLE),
        "operations": (801, ValueType.DESCRIPTOR),
    },
    "tensor": {
        "alignment": (900, ValueType.INT64),
        "data_type": (901, ValueType.DATA_TYPE),
        "dimensions": (902, ValueType.INT64),
        "strides": (903, ValueType.INT64),
        "id": (906, ValueType.INT64),
        "is_virtual": (907, ValueType.BOOLEAN),
    },
    "variant_pack": {
        "ids": (1000, ValueType.INT64),
        "addresses": (1001, ValueType.VOID_PTR),
        "workspace": (1003, ValueType.VOID_PTR),
    },
    "engine": {"numerical_notes": (1303, ValueType.NUMERICAL_NOTE)},
}
