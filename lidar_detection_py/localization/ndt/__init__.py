"""Aligning a scan with a voxel map by the normal distributions transform (NDT)."""
