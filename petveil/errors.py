"""The errors that users are meant to read."""


class PetveilError(Exception):
    """A command cannot go on. The message names the cause and, where there is one, the file and the fix."""


class ScanError(PetveilError):
    """One image cannot be assessed, and trying again will not help. The other scans go on."""
