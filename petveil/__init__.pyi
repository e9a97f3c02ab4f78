from .errors import PetveilError as PetveilError
