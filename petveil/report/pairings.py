"""Words for the rates of other kinds of scan, and for the estimates at scale, in a report and the terminal alike."""

from collections.abc import Iterator

from petveil.report import findings
from petveil.report.headline import shows_link, strongest
from petveil.report.matching_summary import AtScale, PairingRates
from petveil.report.page import percent
from petveil.report.summary import AuditSummary, MatchRates, Summary, is_defacing
from petveil.terms import Modality


def title_of(pairing: PairingRates[MatchRates] | AtScale) -> str:
    visit = "another visit" if pairing["across_visits"] else "the same visit"
    return f"{pairing['query']} against {pairing['gallery']} of {visit}"


def rate_line(pairing: PairingRates[MatchRates]) -> str:
    if not (best := strongest(pairing["matching"])):
        return f"{title_of(pairing)}: not measured."
    line = (
        f"{title_of(pairing)}: {findings.top_rate(best)} find their own patient first, among {best['gallery']:,} "
        f"({best['matcher']} matcher; chance {percent(best['top']['1']['chance'])})."
    )
    luck = None if shows_link(best) else findings.meaning(best)
    return " ".join(filter(None, [line, findings.misses(best), luck]))


def scale_line(summary: AuditSummary) -> str | None:
    """For the largest gallery of the first pairing, which is PET against CT wherever that has an estimate."""
    if not summary["at_scale"]:
        return None
    scale = summary["at_scale"][0]
    last = scale["estimates"][-1]
    return (
        f"Among {last['gallery']:,} patients, top-1 of {title_of(scale)} would be about {percent(last['rate'])} "
        f"(an estimate; 95% interval {percent(last['low'])} to {percent(last['high'])})."
    )


def further_lines(summary: Summary) -> Iterator[str | None]:
    """What the terminal says after the leading rate."""
    yield summary["not_learned"]
    if not is_defacing(summary):
        yield from map(rate_line, all_pairings(summary))
        yield scale_line(summary)


def all_pairings(summary: AuditSummary) -> list[PairingRates[MatchRates]]:
    """Every pairing but the one that leads."""
    across: PairingRates[MatchRates] = {
        "query": Modality.PET,
        "gallery": Modality.CT,
        "across_visits": True,
        "matching": summary["matching_other_studies"],
        "not_learned": summary["not_learned"],
    }
    return [across] * bool(summary["matching"] and across["matching"]) + summary["pairings"]
