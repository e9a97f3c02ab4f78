"""What a run found, in the words that its report, the terminal and Prefect all use. None holds a path or an id."""

from petveil.report.headline import beats_guessing, best_of_stage, is_measured, main_entries, needs_a_look, shows_link
from petveil.report.page import count_of, percent
from petveil.report.summary import (
    DefaceSummary,
    MatchRates,
    Stage,
    Summary,
    is_defacing,
)
from petveil.terms import Outcome, Verdict


def headline(summary: Summary) -> str:
    return _defacing_headline(summary) if is_defacing(summary) else _audit_headline(summary)


def extent_of(summary: Summary) -> str:
    cohort = summary["cohort"]
    people = [count_of(cohort["patients"], "patient")] if cohort["patients"] else []
    return ", ".join([*people, count_of(cohort["files"], "file")])


def may_identify(summary: Summary) -> bool:
    """Whether anything that the audit met speaks against sharing the cohort as it is."""
    without_a_face = summary["verdicts"][Verdict.NO_HEAD] + summary["verdicts"][Verdict.DEFACED]
    return without_a_face < summary["cohort"]["files"] or bool(summary["hidden_text"]["files"])


def refusal(summary: DefaceSummary) -> str | None:
    """Why the defaced copy must not be shared."""
    if summary.get("faces_still_match"):
        return "its faces still match more often than chance"
    if summary.get("matching_unmeasured"):
        return "matching of the defaced faces measured nothing, and not measured is not safe"
    return None


def doubt(summary: DefaceSummary) -> str | None:
    """Why a person should look before the defaced copy is shared."""
    if needs_a_look(best_of_stage(main_entries(summary), Stage.AFTER)):
        return "defaced faces found their own CT more often than guessing would, though so few matches can be luck"
    return None


def released(summary: DefaceSummary) -> int:
    return sum(count for outcome, count in summary["outcomes"].items() if outcome != Outcome.WITHHELD)


def awaiting(summary: DefaceSummary) -> int:
    """The withheld scans that no person has rejected."""
    return summary["outcomes"][Outcome.WITHHELD] - (summary["decisions"]["rejected"] if "decisions" in summary else 0)


def of_decisions(summary: Summary) -> list[str]:
    if not is_defacing(summary) or not (counts := summary.get("decisions")):
        return []
    with_face = f", {counts['released_with_face']:,} with a face" * bool(counts["released_with_face"])
    fates = (
        (counts["released"], f"released unchanged by a person's decision, and not proven free of a face{with_face}"),
        (counts["rejected"], "rejected by a person"),
        (counts["faces_marked"], "had the face marked by a person"),
        (counts["lapsed"], "had a decision that no longer holds, since the file changed"),
    )
    return [f"{count_of(count, 'scan')} {fate}." for count, fate in fates if count]


def of_the_table(summary: Summary) -> list[str]:
    if not is_defacing(summary) or not (table := summary.get("table")):
        return []
    lines = ", ".join(map(str, table["lines_without_scans"]))
    lines += " and more" * (table["rows_without_scans"] > len(table["lines_without_scans"]))
    gaps = (
        (table["rows_without_scans"], "row", f"without a scan left out: line{'s' * (',' in lines)} {lines}"),
        (table["rows_of_unreleased"], "row", "left out, since no scan of that patient is released"),
        (table["patients_without_rows"], "released patient", "without a row; crosswalk.csv shows who"),
    )
    return [
        f"clinical.csv has {count_of(table['rows'], 'row')} of {', '.join(table['columns'])}.",
        *(f"{count_of(count, thing)} {fate}." for count, thing, fate in gaps if count),
    ]


def of_the_signature(summary: Summary) -> str | None:
    if not is_defacing(summary) or not (signature := summary.get("signature")):
        return None
    if signature["void"]:
        return f"The signature of {signature['date'][:10]} is void: {signature['void']}."
    return f"This release was signed on {signature['date'][:10]}."


def held_back(summary: Summary) -> str | None:
    if not is_defacing(summary) or not (count := summary.get("held_back")):
        return None
    files = count_of(count, "file that passed its own checks was", "files that passed their own checks were")
    return f"{files} not published, since the proof across the cohort failed."


def of_earlier_runs(summary: Summary) -> list[str]:
    """What became of files that were in the copy before this run."""
    if not is_defacing(summary):
        return []
    fates = {
        "of earlier runs kept as released": summary.get("kept_from_earlier"),
        "of earlier runs removed, as --prune asked": summary.get("pruned"),
        "moved from the copy to set-aside/": summary.get("set_aside"),
    }
    return [f"{count_of(count, 'file')} {fate}." for fate, count in fates.items() if count]


def guessed_grouping(summary: Summary, folder: str = "") -> str | None:
    if not summary["cohort"]["grouping_is_guessed"]:
        return None
    return f"Patients were grouped by a guess from the files' names. Confirm it in {folder}patients-to-confirm.csv."


def top_rate(entry: MatchRates) -> str:
    first = entry["top"]["1"]
    if not is_measured(entry):
        return "not measured"
    return f"{percent(first['rate'])} (95% interval {percent(first['low'])} to {percent(first['high'])})"


def misses(entry: MatchRates) -> str | None:
    if not entry["misses"]:
        return None
    counted = "counts as a miss" if entry["misses"] == 1 else "count as misses"
    return f"{entry['misses']:,} of {entry['queries']:,} could not be measured, and {counted}."


def meaning(entry: MatchRates) -> str:
    """What a rate supports, and no more."""
    if shows_link(entry):
        return "So these scans can be linked to other scans of the same people."
    why = "So few matches can be luck" if beats_guessing(entry) else "That is no better than guessing"
    return f"{why}: it shows no link, and does not show that there is none."


def why_unmeasured(summary: Summary) -> str:
    return summary["no_matching"] or "No scan could be compared with its own patient's CT."


def _audit_headline(summary: Summary) -> str:
    found, with_text = summary["verdicts"], summary["hidden_text"]["files"]
    if found[Verdict.FACE]:
        patients = summary["patients_with_face"]
        faces = "face" if patients == 1 else "faces"
        return f"This cohort is not anonymous: it shows the {faces} of {count_of(patients, 'patient')}"
    if unsure := found[Verdict.HEAD] + found[Verdict.UNASSESSED]:
        return f"No face was recognised, but {count_of(unsure, 'file')} could still hold one"
    if with_text:
        missing = "face" if found[Verdict.DEFACED] else "head"
        return f"No file shows a {missing}, but {count_of(with_text, 'file')} could hold a name or date"
    if defaced := found[Verdict.DEFACED]:
        return f"No file in this cohort shows a face: {count_of(defaced, 'has', 'have')} been defaced"
    return "No file in this cohort shows a head"


def _defacing_headline(summary: DefaceSummary) -> str:
    done = summary["outcomes"]
    withheld = f"{count_of(done[Outcome.WITHHELD], 'file was', 'files were')} withheld"
    if cause := refusal(summary):
        return f"Do not share this copy: {cause}"
    if done[Outcome.DEFACED]:
        removed = f"The face was removed from {count_of(done[Outcome.DEFACED], 'file')}"
        return f"{removed}; {withheld}" if done[Outcome.WITHHELD] else removed
    if done[Outcome.WITHHELD]:
        return f"No file was defaced, and {withheld}"
    if unproven := done.get(Outcome.BY_DECISION):
        return f"No file was defaced, and {count_of(unproven, 'file was', 'files were')} released by decision"
    return "No file shows a head, so no voxel was changed"
