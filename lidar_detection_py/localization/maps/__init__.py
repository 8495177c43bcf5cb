"""Point-cloud maps as the voxels that NDT aligns with."""
