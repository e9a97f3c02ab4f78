"""Face landmarks, aligned as in the published study."""

from petveil.pipeline.matching.matchers.by_landmarks import landmark_matcher

ICP = landmark_matcher("icp", version=1, description="468 face landmarks, after 10 steps of iterative closest points")
