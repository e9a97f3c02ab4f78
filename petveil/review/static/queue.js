// The lists of scans. Only the rows in sight are in the page, so their number does not matter.

import { $, element, STATES } from "./dom.js";

const ROW_PX = 46;

export class Queue {
  list = "queue";
  current = null;
  scans = [];
  // By id, the latest decision that stands.
  notes = {};
  shown = [];

  constructor(onChoose) {
    this.onChoose = onChoose;
    $("#rows").onscroll = () => this.#drawRows();
    new ResizeObserver(() => this.#drawRows()).observe($("#rows"));
  }

  members(list) {
    const belongs = {
      queue: ({ state }) => state === "awaiting" || state === "held_back",
      passed: ({ state }) => state === "proven",
      decided: ({ id }) => id in this.notes,
    }[list];
    return this.scans.filter(belongs);
  }

  // A search looks through every list.
  update() {
    const wanted = $("#search").value.trim().toLowerCase();
    this.shown = wanted ? this.scans.filter(({ path, patient }) => `${patient} ${path}`.toLowerCase().includes(wanted)) : this.members(this.list);
    for (const button of document.querySelectorAll("#lists button")) {
      const members = this.members(button.dataset.list);
      const count = button.dataset.list === "queue" ? members.filter(({ id }) => !(id in this.notes)).length : members.length;
      button.querySelector("span").textContent = count.toLocaleString("en");
      button.ariaPressed = !wanted && button.dataset.list === this.list;
    }
    $("#rows ol").style.height = `${this.shown.length * ROW_PX}px`;
    this.#drawRows();
  }

  get #at() {
    return this.shown.findIndex(({ id }) => id === this.current);
  }

  neighbour(step) {
    return this.shown[this.#at + step];
  }

  // The next that nobody has decided on, going round to the start.
  get open() {
    const isOpen = ({ id }) => !(id in this.notes) && id !== this.current;
    return this.shown.slice(this.#at + 1).find(isOpen) ?? this.shown.find(isOpen);
  }

  select(id) {
    this.current = id;
    const [rows, top] = [$("#rows"), this.#at * ROW_PX];
    if (top >= 0) rows.scrollTop = Math.max(Math.min(rows.scrollTop, top), top + ROW_PX - rows.clientHeight);
    this.#drawRows();
  }

  #drawRows() {
    const first = Math.max(0, Math.floor($("#rows").scrollTop / ROW_PX) - 5);
    const rows = this.shown.slice(first, first + Math.ceil($("#rows").clientHeight / ROW_PX) + 10).map(({ id, path, patient, state, modality }, n) => {
      const note = this.notes[id];
      const row = element("li", { title: path, ariaCurrent: id === this.current || null, onclick: () => this.onChoose(id) },
        element("span", {}, [patient, path.split("/").at(-1)].filter(Boolean).join(" · ")),
        element("small", { className: note ? "done" : "" }, note ? `✓ ${note}` : `${STATES[state]} · ${modality}`));
      row.style.top = `${(first + n) * ROW_PX}px`;
      return row;
    });
    $("#rows ol").replaceChildren(...rows);
  }
}
