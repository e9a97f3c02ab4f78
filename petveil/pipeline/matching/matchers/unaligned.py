"""Face landmarks, not aligned at all."""

from petveil.pipeline.matching.matchers.by_landmarks import landmark_matcher

UNALIGNED = landmark_matcher(
    "unaligned",
    version=1,
    description="468 face landmarks as they lie in the picture. A PET and CT from one visit share a pose, so this "
    "mostly measures pose, unless the camera follows the head, as it does by default",
    is_swayed_by_pose=True,
)
