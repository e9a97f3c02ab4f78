"""The figures of the published study, from the audit's summary alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from petveil.pipeline.matching.matchers import MATCHERS
from petveil.report.headline import galleries_of
from petveil.report.page import COLOURS, embed, new_figure
from petveil.report.paper_summary import (
    InGallery,
    Intensities,
    Placement,
    Retrieval,
    TrainedFold,
)
from petveil.report.summary import (
    AuditSummary,
    MatchRates,
)
from petveil.report.top_plots import percentages, plot_chance, plot_top

COLOUR_OF = {"none": COLOURS[0], "classic": COLOURS[2], "deep": COLOURS[1], "constant": "#b0b0b0"}
INTENSITY_LABELS = {
    "suv": {"filled": "zeros removed", "masked": "above the percentile"},
    "hu": {"filled": "−1024 removed", "masked": "above Otsu's threshold", "under_pet": "under the PET's mask"},
}


def objective_figures(summary: AuditSummary) -> dict[str, str]:
    figures, objectives, photos, training = {}, summary["objectives"], summary["photos"], summary["training"]
    if objectives and (placement := objectives["placement"]):
        figures["placement"] = _placement(placement)
    if objectives and (rows := objectives["retrieval"]):
        figures["retrieval"] = _retrieval(rows, summary["matching"], summary["settings"]["rendering"]["camera"])
        figures["gallery_size"] = _gallery_size(rows, photos["faces"] if photos else 0)
    if objectives and (intensities := objectives["intensities"]):
        figures["intensities"] = _intensities(intensities)
    if training and (folds := training.get("folds")):
        figures["training"] = _curves(folds)
    return figures


def _placement(placement: Placement) -> str:
    figure, panels = new_figure(3, height=2.8, sharey=True)
    rows = placement["rows"]
    names = [row["denoiser"] for row in rows]
    groups = {"Placed": [row["placed"] for row in rows]}
    groups |= {f"Well placed, under {n}%": [row["well_placed"][n] for row in rows] for n in rows[0]["well_placed"]}
    for panel, (title, shares) in zip(panels, groups.items(), strict=True):
        rate, low, high = percentages(shares)
        errors = np.abs([rate - low, high - rate])
        panel.bar(names, rate, 0.65, yerr=errors, capsize=3, color=[COLOUR_OF[name] for name in names])
        panel.set(title=title, ylim=(0, 104))
        panel.grid(False, axis="x")
    on_ct = 100 * placement["ct_placed"]["rate"]
    figure.legend([panels[0].axhline(on_ct, color="black", ls=":")], ["placed on CT"], loc="outside lower left")
    panels[0].set(ylabel="PETs (%)")
    return embed(figure)


def _retrieval(rows: Sequence[Retrieval], matching: Sequence[MatchRates], camera: str) -> str:
    alone, with_photos = zip(*(galleries_of(row, matching) for row in rows), strict=True)
    galleries: dict[str, Sequence[InGallery]] = {"One fold's size": [row["one_fold"] for row in rows], "All CTs": alone}
    if all(with_photos):
        galleries["CTs and photos"] = with_photos
    matchers = list(dict.fromkeys(row["matcher"] for row in rows))
    figure, panels = new_figure(len(matchers), len(galleries), height=2.4, sharex=True, sharey=True)
    grid = np.reshape(np.array(panels), (len(galleries), -1))
    for line, (label, found) in zip(grid, galleries.items(), strict=True):
        for row, gallery in zip(rows, found, strict=True):
            if gallery["top_without_misses"]:
                panel = line[matchers.index(row["matcher"])]
                plot_top(panel, gallery["top"], row["denoiser"], color=COLOUR_OF[row["denoiser"]])
        for panel in line:
            plot_chance(panel, found[0], "chance")
            panel.set(xlabel="Own CT is among the n nearest" if label == list(galleries)[-1] else "")
        line[0].set(ylabel=f"{label}: {found[0]['gallery']:,}\nPETs (%)")
    for panel, matcher in zip(grid[0], matchers, strict=True):
        is_pose = MATCHERS[matcher].is_swayed_by_pose and camera == "scanner"
        panel.set(title=f"{matcher} (mostly pose)" if is_pose else matcher)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return embed(figure)


def _gallery_size(rows: Sequence[Retrieval], photos: int) -> str:
    matchers = list(dict.fromkeys(row["matcher"] for row in rows))
    figure, panels = new_figure(len(matchers), height=3, sharey=True)
    sizes = [point["gallery"] for point in rows[0]["by_gallery_size"]]
    for row in (row for row in rows if row["one_fold"]["top_without_misses"]):
        for n, style in zip(row["by_gallery_size"][0]["top"], ("-", "--"), strict=True):
            rates = [100 * point["top"][n] for point in row["by_gallery_size"]]
            colour, label = COLOUR_OF[row["denoiser"]], f"{row['denoiser']}, top-{n}"
            panels[matchers.index(row["matcher"])].plot(sizes, rates, style, marker=".", color=colour, label=label)
    for panel, matcher in zip(panels, matchers, strict=True):
        panel.plot(sizes, [100 / size for size in sizes], ":", color="black", label="chance of top-1")
        if photos:
            panel.axvspan(sizes[-1] - photos, sizes[-1], color="#eef1f4", zorder=0, label="photos added")
        panel.set(title=matcher, xscale="log", xlabel="Faces in the gallery", ylim=(-2, 102))
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.minorticks_off()
        if sizes[-1] < 100:
            panel.set_xticks([size for size in sizes if not size < sizes[-1] < 1.5 * size])
    panels[0].set(ylabel="PETs (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize="small")
    return embed(figure)


def _intensities(intensities: dict[str, Intensities]) -> str:
    figure, panels = new_figure(2)
    for panel, (unit, found) in zip(panels, intensities.items(), strict=True):
        # Outlines and hatching, since two series can lie on top of each other.
        for colour, hatch, (name, series) in zip(
            COLOURS, ("", "////", "\\\\\\"), found["series"].items(), strict=False
        ):
            label = f"{INTENSITY_LABELS[unit][name]} (median {series['median']:.3g})"
            style: dict[str, Any] = {"facecolor": (colour, 0.25), "edgecolor": colour, "hatch": hatch, "linewidth": 1}
            panel.stairs(series["counts"], found["edges"], fill=True, label=label, **style)
        panel.set(xlabel=f"A scan's mean {unit.upper()}", ylabel="Studies", title="PET" if unit == "suv" else "CT")
        panel.set_ylim(0, 1.45 * panel.get_ylim()[1])
        panel.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
        panel.legend(fontsize="small")
    return embed(figure)


def _curves(folds: Sequence[TrainedFold]) -> str:
    figure, panels = new_figure(2, height=2.8, sharey=True)
    for panel, name in zip(panels, ("training", "validation"), strict=True):
        for fold in folds:
            losses = fold["curves"][name]
            kept = [int(np.argmin(fold["curves"]["validation"]))]
            panel.plot(range(1, len(losses) + 1), losses, "-o", markevery=kept, label=f"fold {fold['fold']}")
        panel.set(title=name.capitalize(), xlabel="Epoch")
        panel.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    panels[0].set(ylabel="1 − structural similarity")
    panels[1].legend(fontsize="small")
    return embed(figure)
