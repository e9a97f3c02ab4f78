"""What an audit notes about a scan beside its verdict. The values are what the store and the summary hold."""

from enum import StrEnum


class Flag(StrEnum):
    #: The field of view cuts off part of the face.
    CUT = "cut"
    #: An arm or another object lies over the face.
    COVERED = "covered"
    #: Its name claims another modality than its voxels show.
    MISNAMED = "misnamed"
