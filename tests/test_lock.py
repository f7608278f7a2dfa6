"""The lock file that `make` installs from."""

from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def requirements_in(name):
    lines = (line.partition("#")[0].strip() for line in (ROOT / name).read_text().splitlines())
    return [Requirement(line) for line in lines if line]


def test_it_pins_every_requirement_within_its_range_and_names_no_address():
    versions = {}
    for locked in requirements_in("requirements.lock"):
        (pin,) = locked.specifier
        assert (pin.operator, locked.url) == ("==", None)
        versions.setdefault(canonicalize_name(locked.name), []).append(pin.version)
    for wanted in requirements_in("requirements.txt"):
        pinned = versions.get(canonicalize_name(wanted.name), [])
        assert pinned and all(version in wanted.specifier for version in pinned), f"{wanted}: run `make lock`"
