"""The property that every command's output has."""

import shutil

from hypothesis import example, given, settings
from hypothesis import strategies as st

from retinacast import InputError

# What users really have under such names.
LOOKALIKES = [
    b"",
    b'{"auc": 0.9, "kind": "mine"}',
    b"patient_id,eye,date,image,label\r\n7,OD,2020-01-01,a.jpg,1\r\n",
    b"<!doctype html><title>Patient notes</title>",
    b"# My notes on retinacast\n",
]


def contents(folder):
    files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if "/." not in f"/{name}"}


def assert_spares_foreign_files(command, earlier, scratch, no_digest=()):
    """Put foreign files under the names in `earlier`: alone, and in place of some of that output."""
    names = sorted(contents(earlier))
    assert names

    def attempt(foreign, among_earlier):
        shutil.rmtree(scratch, ignore_errors=True)
        if among_earlier:
            shutil.copytree(earlier, scratch)
        for name, content in foreign.items():
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).write_bytes(content)
        before = contents(scratch)
        try:
            command(scratch)
        except InputError as error:
            assert contents(scratch) == before
            assert among_earlier or "--overwrite" in str(error)
        assert foreign.items() <= contents(scratch).items()

    contents_of_a_file = st.sampled_from(LOOKALIKES) | st.binary(min_size=3, max_size=30)
    test = given(st.dictionaries(st.sampled_from(names), contents_of_a_file, min_size=1), st.booleans())(
        attempt
    )
    for name in names:
        edited = b"mine" if name in no_digest else (earlier / name).read_bytes() + b" "
        test = example({name: b"mine"}, False)(example({name: edited}, True)(test))
    settings(max_examples=12, report_multiple_bugs=False)(test)()
