"""The fast way to run a model on the GPU: cuDNN's convolutions, and our kernels between them.

    encoder.onnx -> encoder_tracing -> encoder_steps -> one kernel, on encoder.cuh
    head.onnx -> head_tracing -> layers -> branches -> schedule -> launches, on the .cu files

Only `launches`, `pacing` and `cuda` need a GPU.
"""

FUSED = "cuDNN"  # the `provider` of such a network
