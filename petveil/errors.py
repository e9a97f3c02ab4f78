"""The errors that users are meant to read."""

#: Every error for a scan in which a face was met says this, so that a person who releases it is warned.
SHOWS_A_FACE = "shows a face"


class PetveilError(Exception):
    """A command cannot go on. The message names the cause and, where there is one, the file and the fix."""


class ScanError(PetveilError):
    """One image cannot be assessed, and trying again will not help. The other scans go on."""
