import hashlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.files import ArrayCache, file_digest, guard_formula, replacing, unguard_formula


@given(st.text("'=+-@ \t\ra1"))
def test_guarded_text_is_no_formula_and_reads_back(text):
    assert not guard_formula(text).lstrip(" ").startswith(tuple("=+-@"))
    assert unguard_formula(guard_formula(text)) == text


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "results.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"results.csv": "old"}


@given(st.integers(0, 10_000), st.integers(1, 255))
def test_a_damaged_cache_entry_is_absent_or_right(place, change):
    cache, values = ArrayCache("test"), np.arange(300.0)
    cache.put("key", values=values)
    content = bytearray(cache.path("key").read_bytes())
    content[place % len(content)] ^= change
    cache.path("key").write_bytes(content)
    entry = cache.get("key")
    assert entry is None or (list(entry) == ["values"] and np.array_equal(entry["values"], values))


@pytest.mark.parametrize("size", [0, 2**24 + 5])
def test_a_digest_made_in_blocks_is_that_of_the_whole_file(tmp_path, size):
    (tmp_path / "file").write_bytes(content := np.random.default_rng(0).bytes(size))
    assert file_digest(tmp_path / "file") == hashlib.sha256(content).hexdigest()
