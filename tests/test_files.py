import os
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinacast.files import ArrayCache, guard_formula, replacing, unguard_formula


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
def test_a_damaged_cache_entry_is_absent(place, change):
    cache, values = ArrayCache("test"), np.arange(300.0)
    cache.put("key", values=values)
    assert np.array_equal(cache.get("key")["values"], values)
    content = bytearray(cache.path("key").read_bytes())
    content[place % len(content)] ^= change
    cache.path("key").write_bytes(content)
    assert cache.get("key") is None


@pytest.mark.parametrize(("shared", "others"), [("", 0), ("1", 0o044)])
def test_the_cache_is_its_owners_unless_it_is_shared(tmp_path, monkeypatch, request, shared, others):
    request.addfinalizer(partial(os.umask, os.umask(0o022)))
    monkeypatch.setenv("RETINACAST_CACHE", str(tmp_path))
    monkeypatch.setenv("RETINACAST_SHARE_FILES", shared)
    (tmp_path / "views").mkdir()  # As an earlier release left it, open to all.
    (cache := ArrayCache("views")).put("key", values=np.zeros(3))
    assert [path.stat().st_mode & 0o066 for path in (cache.folder, cache.path("key"))] == [others, others]
