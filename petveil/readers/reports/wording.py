"""A plan in sentences, for the page, the terminal and the summary alike."""

from typing import Any

from petveil.pipeline.readers.planning.plan import LEVEL, Database, Needed, Plan
from petveil.settings.readers import Planning


def plan_wording(plan: Plan, settings: Planning) -> dict[str, Any]:
    return {
        "answer": _answer(plan, settings),
        "pilot_answer": _pilot_answer(plan, settings),
        "shared_answer": _shared_answer(plan, settings),
        "paper_answer": _paper_answer(plan, settings),
        "database_answer": plan.database and _database_answer(plan.database),
        "warnings": _warnings(plan),
    }


def _readers(count: int) -> str:
    return f"{count} reader{'s' * (count != 1)}"


def _span(low: int | None, high: int | None, most: int) -> str:
    beyond = f"more than {most}"
    if low == high:
        return f"just {low}" if low else beyond
    return f"{low or beyond} to {high or beyond}"


def _interval(needed: Needed, most: int) -> str:
    return f"{LEVEL:.0%} interval: {_span(needed.low, needed.high, most)}"


def _answer(plan: Plan, settings: Planning) -> str:
    goal = f"an agreement of {settings.target:g} with the truth in {100 * settings.assurance:g}% of studies"
    goal += f" of {plan.pairs:,} pairs"
    interval = _interval(plan.needed, settings.max_readers)
    if plan.needed.readers is not None:
        return f"The mean of {_readers(plan.needed.readers)} reaches {goal} ({interval})."
    verdict = "probably cannot" if plan.needed.low else "cannot"
    return (
        f"The target {verdict} be reached: no panel of up to {_readers(settings.max_readers)} gives {goal} "
        f"({interval}); the largest averages {plan.curve['agt'][-1]:.2f}."
    )


def _pilot_answer(plan: Plan, settings: Planning) -> str | None:
    """What to do about an interval with no upper end."""
    if plan.needed.high is not None or plan.needed.low is None:
        return None
    if plan.larger_pilot is None:
        return "No pilot that petveil can fit is likely to set an upper end. Lower the target, or raise --max-readers."
    readers, pairs = plan.larger_pilot
    return (
        f"A pilot of {_readers(readers)} for each of {pairs:,} pairs, {readers * pairs:,} ratings in all, is likely to "
        f"set an upper end, if the target is in reach. Grow this one to that size, and plan again with "
        f"--pairs {plan.pairs}."
    )


def _shared_answer(plan: Plan, settings: Planning) -> str | None:
    if not settings.shared:
        return None
    most = settings.max_readers
    answer = _readers(plan.if_shared.readers) if plan.if_shared.readers else f"more than {_readers(most)}"
    return (
        f"If {100 * settings.shared:g}% of the noise variance is shared by all readers, which no pilot can show, the "
        f"answer is {answer} ({_interval(plan.if_shared, most)})."
    )


def _paper_answer(plan: Plan, settings: Planning) -> str:
    if plan.paper is None:
        return "The paper's method gives no answer, as no two readers share enough items to have a kappa."
    (best, worst), (least, most) = plan.paper.kappa, plan.paper.noise
    return (
        f"By the paper's method, kappas of {worst:.2f} to {best:.2f} mean a noise SD of {least:.1f} to {most:.1f}, and "
        f"the number of readers for an average agreement of {settings.target:g} is "
        f"{_span(*plan.paper.readers, settings.max_readers)}."
    )


def _database_answer(database: Database) -> str:
    size = f"{database.images:,} images make {database.pairs:,} pairs"
    if database.per_pair.readers is None:
        return f"{size}; the target is missed even if all {_readers(database.pool)} rate every one."
    effort = database.effort(database.per_pair.readers)
    if twice := int(effort["ratings"] or 0) - database.pairs * database.per_pair.readers:
        size += f", of which {twice:,} get a second reader so that agreement can be measured"
    return (
        f"{size}; with each rated by {effort['per_pair']} of {_readers(database.pool)} "
        f"({_interval(database.per_pair, database.pool)}), that is {effort['ratings']:,} ratings and "
        f"{effort['hours']:,.1f} reader-hours at {database.seconds:.3g} s a pair ({database.seconds_from})."
    )


def _warnings(plan: Plan) -> list[str]:
    warnings = []
    if failed := [check.name for check in plan.checks if check.failed]:
        warnings.append(f"The model fits this pilot badly in {' and in '.join(failed)}, so do not rely on the plan.")
    if plan.paper and plan.paper.kappa[1] <= 0:
        warnings.append("Two readers agree no better than chance. Did one use the scale backwards, or only one rating?")
    if not plan.chains_agree and plan.needed.high != 1:
        warnings.append("Independent fits of this pilot disagree, so the interval may be too narrow.")
    if plan.needed.readers and plan.needed.high and plan.needed.high > 2 * plan.needed.readers:
        warnings.append("The pilot leaves the answer uncertain; more readers or more pairs in it would narrow it.")
    if plan.needed.readers and not plan.needed.high:
        warnings.append("The pilot sets no upper end to the answer.")
    return warnings
