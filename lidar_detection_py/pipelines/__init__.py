"""One frame's work, message in and results out: the same under the nodes and under replay."""
