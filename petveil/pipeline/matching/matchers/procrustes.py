"""Face landmarks, aligned by their known correspondence."""

from petveil.pipeline.matching.matchers.by_landmarks import landmark_matcher

PROCRUSTES = landmark_matcher("procrustes", version=1, description="468 face landmarks, after the best rigid fit")
