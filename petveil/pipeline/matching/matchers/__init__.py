"""Every matcher, by name. Each says all about itself in one module, and imports its arithmetic only when it runs."""

from petveil.pipeline.matching.matchers.base import Matcher
from petveil.pipeline.matching.matchers.floor import FLOOR
from petveil.pipeline.matching.matchers.head import HEAD
from petveil.pipeline.matching.matchers.icp import ICP
from petveil.pipeline.matching.matchers.learned import LEARNED, LEARNED_FLOOR
from petveil.pipeline.matching.matchers.procrustes import PROCRUSTES
from petveil.pipeline.matching.matchers.surface import SURFACE
from petveil.pipeline.matching.matchers.unaligned import UNALIGNED

MATCHERS: dict[str, Matcher] = {
    matcher.name: matcher for matcher in (SURFACE, LEARNED, HEAD, FLOOR, LEARNED_FLOOR, UNALIGNED, ICP, PROCRUSTES)
}
