"""Point files of random layouts, written without the product's code."""

import struct

import numpy as np

PCD_TYPES = ["f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
PLY_TYPES = {
    "f4": "float",
    "f8": "double",
    "i1": "char",
    "i2": "short",
    "i4": "int",
    "u1": "uchar",
    "u2": "uint16",
    "u4": "uint",
}


def random_columns(rng, count, types, lengths=(1,), padding=0):
    """Return (name, (count, length) array) for x, y, z and some other fields, in any order."""
    layout = [(axis, rng.choice(["f4", "f4", "f8", "i4"]), 1) for axis in "xyz"]
    layout += [(f"f{i}", rng.choice(types), rng.choice(lengths)) for i in range(rng.integers(5))]
    layout += [("_", "u1", rng.choice([0, 1, 4, 12])) for _ in range(padding)]
    columns = []
    for index in rng.permutation(len(layout)):
        name, dtype, length = layout[index]
        lowest = 0 if dtype[0] == "u" else -100
        values = rng.uniform(lowest, 100, (count, length))
        if name not in "xyz" and rng.random() < 0.5:
            values[:] = 7  # which compresses well
        columns.append((name, values.astype(dtype)))
    return columns


def binary_rows(columns, order="<"):
    parts = [values.astype(values.dtype.newbyteorder(order)) for _, values in columns]
    return np.hstack([part.view(np.uint8) for part in parts]).tobytes()


def text_rows(columns):
    """Every float has 25 decimals, which is exact enough to be read back unchanged."""
    cells = [np.char.mod("%.25f" if v.dtype.kind == "f" else "%d", v) for _, v in columns if v.size]
    return "".join(" ".join(row) + "\n" for row in np.hstack(cells)).encode()


def lzf(data):
    """Compress greedily, with references of every length."""
    packed, literal, seen = bytearray(), bytearray(), {}

    def flush():
        for start in range(0, len(literal), 32):
            run = literal[start : start + 32]
            packed.extend([len(run) - 1, *run])
        literal.clear()

    at = 0
    while at < len(data):
        key = data[at : at + 3]
        earlier = seen.get(key)
        seen[key] = at
        if earlier is None or at - earlier > 8192:
            literal.append(data[at])
            at += 1
            continue
        length = 3
        while length < min(264, len(data) - at) and data[earlier + length] == data[at + length]:
            length += 1
        flush()
        high, low = divmod(at - earlier - 1, 256)
        if length < 9:
            packed.extend([(length - 2) << 5 | high, low])
        else:
            packed.extend([7 << 5 | high, length - 9, low])
        at += length
    flush()
    return bytes(packed)


def pcd(columns, encoding, height=1, stores_padding=True, viewpoint="0 0 0 1 0 0 0"):
    count = len(columns[0][1])
    entries = {
        "VERSION": ["0.7"],
        "FIELDS": [name for name, _ in columns],
        "SIZE": [values.itemsize for _, values in columns],
        "TYPE": [values.dtype.kind.upper() for _, values in columns],
        "COUNT": [values.shape[1] for _, values in columns],
        "WIDTH": [count // height],
        "HEIGHT": [height],
        "VIEWPOINT": [viewpoint],
        "POINTS": [count],
        "DATA": [encoding],
    }
    header = "".join(f"{key} {' '.join(map(str, words))}\n" for key, words in entries.items())
    stored = [(name, values) for name, values in columns if stores_padding or name != "_"]
    if encoding == "binary":
        return header.encode() + binary_rows(columns)
    if encoding == "ascii":
        return header.encode() + text_rows(stored)
    plain = b"".join(values.tobytes() for _, values in stored)
    packed = lzf(plain)
    return header.encode() + struct.pack("<II", len(packed), len(plain)) + packed


def ply(columns, encoding):
    lines = ["ply", f"format {encoding} 1.0", "comment relevé"]
    lines.append(f"element vertex {len(columns[0][1])}")
    lines += [f"property {PLY_TYPES[values.dtype.str[1:]]} {name}" for name, values in columns]
    header = "\n".join([*lines, "end_header\n"]).encode()
    if encoding == "ascii":
        return header + text_rows(columns)
    return header + binary_rows(columns, ">" if "big" in encoding else "<")
