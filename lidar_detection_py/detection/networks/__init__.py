"""Running a model's networks."""
