"""Check that what users get has the shape that is declared for it."""

import json

from pydantic import TypeAdapter


def assert_shape(found, declared):
    """With no key missing or undeclared, and as plain JSON: an enum would show in a user's printout."""
    TypeAdapter(declared).validate_python(found, extra="forbid")
    assert repr(found) == repr(json.loads(json.dumps(found)))


def as_json(found):
    return json.loads(json.dumps(found))
