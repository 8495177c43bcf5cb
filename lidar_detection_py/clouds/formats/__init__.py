"""One reader for each format of point file: `read(path, request)` gives every row, or raises."""
