"""Many replays as one regression suite."""
