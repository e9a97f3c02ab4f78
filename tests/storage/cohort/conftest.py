import json

import pytest

from petveil.storage.cohort.scans import find_cohort
from petveil.storage.files import write_file
from petveil.storage.release.companions.builder import companions
from petveil.storage.release.pseudonyms import released_paths


@pytest.fixture(scope="session")
def make():
    """Write files under a root: a list of empty ones, or a dict of bytes, text or JSON by path."""

    def write(root, files):
        for path, content in (files if isinstance(files, dict) else dict.fromkeys(files, b"")).items():
            write_file(root / path, content if isinstance(content, str | bytes) else json.dumps(content))
        return root

    return write


@pytest.fixture(scope="session")
def release(make):
    """Copy a cohort's readable scans to their released paths, with their companions."""

    def copy(where, out, key=b"k" * 32, withhold=(), defaced=False):
        cohort = find_cohort(where)
        paths = released_paths(cohort, key)
        scans = [scan for scan in cohort.scans if not scan.unreadable and scan.path not in withhold]
        written = {scan.id: paths[scan.id] for scan in scans}
        extra = companions(cohort, written, key, defaced=written if defaced else ())
        make(out, {paths[scan.id]: (cohort.root / scan.path).read_bytes() for scan in scans} | extra.files)
        return {scan: paths[scan.id] for scan in scans}, extra

    return copy
