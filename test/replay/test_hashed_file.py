import hashlib

import numpy as np
import pytest

from lidar_detection_py.replay import hashed_file
from lidar_detection_py.replay.hashed_file import HashedFile, has_digest

BLOCK = 2**23


def written(path, pieces):
    file = HashedFile(path)
    file.append(pieces)
    return file.finish()


@pytest.mark.parametrize("size", [1, 63, 64, 65, 128, 1000])
def test_neither_the_content_nor_the_digest_depends_on_the_pieces(size, tmp_path, rng, monkeypatch):
    monkeypatch.setattr(hashed_file, "_BLOCK_BYTES", 64)
    content = rng.bytes(size)
    pieces = np.split(np.frombuffer(content, np.uint8), np.sort(rng.integers(0, size + 1, 9)))
    digest = written(tmp_path / "pieces", [piece.data for piece in pieces])
    assert (tmp_path / "pieces").read_bytes() == content
    assert digest == written(tmp_path / "whole", [content])
    assert has_digest(tmp_path / "pieces", digest)

    last_changed = content[:-1] + bytes([content[-1] ^ 1])
    for other in (last_changed, content[:-1], content + b"\0"):
        (tmp_path / "pieces").write_bytes(other)
        assert not has_digest(tmp_path / "pieces", digest)


def test_both_kinds_of_stored_digest_are_known(tmp_path, rng):
    content = rng.bytes(BLOCK + 5)
    of_blocks = hashlib.sha256(content[:BLOCK]).digest() + hashlib.sha256(content[BLOCK:]).digest()
    assert written(tmp_path / "bag", [content]) == "blocks:" + hashlib.sha256(of_blocks).hexdigest()
    assert has_digest(tmp_path / "bag", hashlib.sha256(content).hexdigest())
