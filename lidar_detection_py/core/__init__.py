"""Settings, errors, files and rigid transforms: what every other folder shares."""
