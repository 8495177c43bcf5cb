"""The passes over every point of a recording: summing them by voxel, and tracing their rays.

cpu.py and cuda.py each have `voxel_sums` and `evidence_of`.
"""
