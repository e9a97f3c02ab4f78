// What is known of the scan in view, in words.

import { $, element, STATES } from "./dom.js";

// These columns of scans.csv are shown elsewhere on the page. All others are listed, whatever they are.
const SHOWN_ELSEWHERE = ["path", "outcome_reason", "decision", "decided_by"];

export function showFacts(scan, chosen, { onFinding, onWord, onWithdraw, onOpen }) {
  Object.assign($("#state"), { className: `badge ${scan.state}`, textContent: STATES[scan.state] });
  $("#path").textContent = scan.path;
  $("#reason").textContent = `${scan.reason}.`;
  const button = (onclick, key, text, properties) =>
    element("button", { onclick: (event) => (event.stopPropagation(), onclick()), ...properties }, key && element("kbd", {}, key), key ? ` ${text}` : text);

  fill("#findings", scan.findings.map((finding, n) =>
    element("li", { ariaCurrent: n === chosen || null, onclick: () => onFinding(n) },
      finding.name,
      element("small", {}, finding.is_kept === null ? "Is it a lesion?" : finding.is_kept ? "Kept as a lesion" : "Replaced as anatomy"),
      finding.point && finding.scan !== scan.id && button(() => onOpen(finding.scan), null, "Show it in the PET"),
      button(() => onWord(finding, true), n === chosen && "K", "Lesion: keep", { ariaPressed: finding.is_kept === true }),
      button(() => onWord(finding, false), n === chosen && "E", "Anatomy: erase", { ariaPressed: finding.is_kept === false }))));

  fill("#history", scan.history.toReversed().map((one) =>
    element("li", { className: one.stands || one.wording.startsWith("withdrew") ? "" : "ended" },
      element("span", {}, `${one.by} ${one.wording}${one.reason && ": "}${one.reason}`),
      element("small", {}, one.date.slice(0, 10), one.has_lapsed && " · lapsed, as the file changed", one.stands && !one.is_applied && " · not yet applied"),
      one.stands && button(() => onWithdraw(one), null, "Withdraw"))));

  fill("#study", scan.study.map(([id, path, state]) =>
    element("li", {}, button(() => onOpen(id), null, `${path.split("/").at(-1)} · ${STATES[state]}`))));

  const cells = Object.entries(scan.row).filter(([name, cell]) => cell !== null && cell !== "" && !SHOWN_ELSEWHERE.includes(name));
  fill("#row", cells.flatMap(([name, cell]) => [
    element("dt", {}, name.replaceAll("_", " ")),
    element("dd", {}, String(typeof cell === "number" && !Number.isInteger(cell) ? Number(cell.toPrecision(4)) : cell)),
  ]));
}

function fill(section, children) {
  $(section).hidden = !children.length;
  $(section).lastElementChild.replaceChildren(...children);
}
