// The pictures of one scan: its surface from several sides, and three planes; before and, if it was defaced, after.

import { $, element } from "./dom.js";
import { layer } from "./server.js";
import { drawSlice, PLANES } from "./slices.js";
import { surfaceOf } from "./surface.js";
import { Volume } from "./volume.js";

const SKIN = 128;
const DEGREE = Math.PI / 180;
const SIDES = { Front: 0, "Half left": -45, Left: -90, Right: 90, Back: 180 };
// By layout, the sides from which the surface is shown.
const LAYOUTS = { plain: ["Front", "Left", "Right", "Back"], compared: ["Front", "Half left", "Right"], marking: ["Front", "Left", "Right"] };

export class Viewer {
  // While a face is being marked, this is given each world point that is clicked.
  onPick = null;
  marks = [];
  showsOutlines = true;
  plane = 0;
  #panels = [];
  #turn = 0;
  #due = new Set();
  // By layout, the size that a surface last had.
  #sizes = {};

  constructor() {
    new ResizeObserver(() => this.redraw()).observe($("#pictures"));
  }

  // Resolves when all of its layers are drawn.
  async show(scan, isWhole = false) {
    const turn = ++this.#turn;
    const isNew = scan.id !== this.scan?.id || isWhole !== this.isWhole;
    const fetched = (name) => layer(scan.id, name, { whole: isWhole }).catch((error) => ({ error }));
    const before = fetched("before");
    // The last scan's pictures must never stand beneath this one's name.
    const blanking = setTimeout(() => turn === this.#turn && this.#say("Reading the scan…"), 0);
    const found = await before;
    clearTimeout(blanking);
    if (turn !== this.#turn) return;
    Object.assign(this, { scan, isWhole, after: null, outlines: null, afterTrouble: "" });
    if (found.error) {
      Object.assign($("#pictures").dataset, { scan: scan.id, complete: scan.id });
      return this.#say(found.error.message);
    }
    this.before = Volume.of(found);
    if (isNew || !this.cursor) Object.assign(this, { yaw: 0, pitch: 0, level: SKIN, cursor: this.#start() });
    this.cursor = this.before.inside(this.cursor);
    if (isNew) this.setWindow(this.before.modality === this.modality ? this.window : 0);
    this.modality = this.before.modality;
    $("#whole").disabled = !isWhole && !this.before.is_cropped;
    $("#whole").ariaPressed = isWhole;
    this.arrange();
    // What is at hand already is drawn in one go.
    const early = setTimeout(() => turn === this.#turn && this.#draw(["surface", "slice"]), 0);
    const [outlines, after] = await Promise.all([fetched("outlines"), scan.has_region && fetched("after")]);
    clearTimeout(early);
    if (turn !== this.#turn) return;
    this.outlines ??= outlines.bytes && new Uint8Array(outlines.bytes);
    this.after = after?.bytes ? Volume.of(after) : null;
    if (after?.error) this.#panels.filter((panel) => panel.isAfter).forEach((panel) => panel.caption.append(`: ${after.error.message}`));
    this.#draw(["surface", "slice"]);
    $("#pictures").dataset.complete = scan.id;
  }

  // Fetches what `show` will need and draws its surfaces, one at a time so that no key has to wait.
  async prepare(id, hasRegion) {
    const fetched = (name) => layer(id, name, { whole: false }).catch(() => null);
    const [before, outlines, after] = [await fetched("before"), await fetched("outlines"), hasRegion && (await fetched("after"))];
    const layout = hasRegion ? "compared" : "plain";
    if (!before || !outlines || !this.#sizes[layout]) return;
    const view = { pitch: 0, level: SKIN, box: Volume.of(before).shell(SKIN).box };
    for (const found of [before, after].filter(Boolean)) {
      for (const side of LAYOUTS[layout]) {
        await new Promise((resolve) => setTimeout(resolve));
        const tint = found === before && this.showsOutlines ? new Uint8Array(outlines.bytes) : null;
        surfaceOf(Volume.of(found), this.#sizes[layout], { ...view, yaw: SIDES[side] * DEGREE, outlines: tint });
      }
    }
  }

  arrange() {
    if (!this.before) return;
    const isCompared = this.scan.has_region && !this.onPick;
    const stages = isCompared ? [false, true] : [false];
    this.layout = this.onPick ? "marking" : isCompared ? "compared" : "plain";
    const sides = LAYOUTS[this.layout];
    $("#pictures").className = this.layout;
    $("#trouble").hidden = true;
    const named = (name, isAfter) => (isCompared ? `${name}, ${isAfter ? "after" : "before"}` : name);
    const surfaces = stages.flatMap((isAfter) => sides.map((side) => this.#panel(named(side, isAfter), { kind: "surface", side, isAfter })));
    const slices = stages.flatMap((isAfter) => PLANES.map(([name], plane) => this.#panel(named(name, isAfter), { kind: "slice", plane, isAfter })));
    $("#surfaces").replaceChildren(...surfaces.map((panel) => panel.figure));
    $("#slices").replaceChildren(...slices.map((panel) => panel.figure));
    this.#panels = [...surfaces, ...slices];
  }

  redraw(...kinds) {
    if (!this.#due.size) requestAnimationFrame(() => this.#draw([...this.#due]));
    for (const kind of kinds.length ? kinds : ["surface", "slice"]) this.#due.add(kind);
  }

  get point() {
    return this.before.world(this.cursor).map((mm) => Math.round(mm * 10) / 10);
  }

  async showFinding({ scan, point, label }) {
    if (!this.before) return;
    const turn = this.#turn;
    const query = { whole: this.isWhole, ...(label && { mask: scan, frame: label[0], label: label[1] }) };
    if (point) this.moveTo(this.before.place(point));
    const found = await layer(this.scan.id, "outlines", query);
    if (turn !== this.#turn) return;
    this.outlines = new Uint8Array(found.bytes);
    if (found.centre) this.moveTo(this.before.place(found.centre));
    this.redraw();
  }

  moveTo(place) {
    this.cursor = this.before.inside(place);
    this.redraw("slice");
  }

  scroll(steps) {
    if (this.before) this.moveTo(this.cursor.with(this.plane, this.cursor[this.plane] + steps));
  }

  setWindow(number) {
    const windows = this.before?.windows ?? [];
    if (!windows.length) return;
    [this.windowName, ...this.range] = windows[(this.window = number % windows.length)];
    this.redraw("slice");
  }

  // By shares of the window's width. Only a CT's black moves: elsewhere it is the air.
  adjustWindow(brighter, wider = 0) {
    if (!this.before) return;
    const [black, white] = this.range;
    const width = (white - black) * Math.exp(wider);
    const middle = (black + white) / 2 - brighter * width;
    this.range = this.modality === "CT" ? [middle - width / 2, middle + width / 2] : [black, black + width * Math.exp(-2 * brighter)];
    this.windowName = "Own window";
    this.redraw("slice");
  }

  rotate(degrees, upwards = 0) {
    this.yaw += degrees;
    this.pitch = Math.max(-90, Math.min(90, this.pitch + upwards));
    this.redraw("surface");
  }

  shiftLevel(by) {
    this.level = Math.max(16, Math.min(240, this.level + by));
    this.redraw("surface");
  }

  #say(text) {
    this.before = null;
    $("#pictures").className = "empty";
    Object.assign($("#trouble"), { hidden: false, textContent: text });
    $("#value").value = "";
  }

  // In a head, behind the nose; otherwise the middle of what is there.
  #start() {
    const { start } = this.before;
    return start ? this.before.place(start) : this.before.shell(SKIN).box.map(([first, last]) => (first + last) / 2);
  }

  #draw(kinds) {
    this.#due.clear();
    if (!this.before || $("#scan").hidden) return;
    const outlines = this.showsOutlines ? this.outlines : null;
    // All are measured before any is changed. Surfaces that differ by a pixel get one size, which `prepare` can foresee.
    for (const panel of this.#panels) panel.size = [panel.canvas.clientWidth, panel.canvas.clientHeight];
    if (!this.onPick) for (const panel of this.#panels.filter(({ kind }) => kind === "surface")) panel.size = this.#panels[0].size;
    for (const panel of this.#panels.filter(({ kind }) => kinds.includes(kind))) {
      const volume = panel.isAfter ? this.after : this.before;
      if (!volume || !panel.size[0] || !panel.size[1]) continue;
      if (panel.kind === "surface") {
        const [yaw, pitch] = [(SIDES[panel.side] + this.yaw) * DEGREE, this.pitch * DEGREE];
        const { box } = this.before.shell(this.level);
        const size = (this.#sizes[this.layout] = panel.size);
        panel.view = surfaceOf(volume, size, { yaw, pitch, box, level: this.level, outlines: panel.isAfter ? null : outlines });
        const { picture } = panel.view;
        Object.assign(panel.canvas, { width: picture.width, height: picture.height }).getContext("2d").putImageData(picture, 0, 0);
        panel.caption.classList.toggle("turned", Boolean(this.yaw % 360 || this.pitch));
      } else {
        panel.view = drawSlice(panel.canvas, panel.size, volume, { plane: PLANES[panel.plane], cursor: this.cursor, range: this.range, outlines });
        panel.figure.classList.toggle("active", panel.plane === this.plane);
      }
      this.#drawMarks(panel);
    }
    $("#pictures").dataset.scan = this.scan.id;
    const short = (value) => Number(value.toPrecision(3));
    $("#window span").textContent = `${this.windowName}: ${this.range.map(short).join(" to ")}`;
    $("#value").value = `${short(this.before.valueAt(this.cursor))} at ${this.point.map(Math.round).join(", ")} mm`;
  }

  #drawMarks({ canvas, view }) {
    const pen = canvas.getContext("2d");
    for (const pixel of this.marks.map((mark) => view.pixelOf(this.before.place(mark))).filter(Boolean)) {
      pen.beginPath();
      pen.arc(...pixel, (4 * canvas.width) / canvas.clientWidth, 0, 2 * Math.PI);
      Object.assign(pen, { fillStyle: "#ffb020", strokeStyle: "#000" });
      pen.fill();
      pen.stroke();
    }
  }

  #panel(name, facts) {
    const [canvas, caption] = [element("canvas", { role: "img", ariaLabel: name }), element("figcaption", {}, name)];
    const panel = { ...facts, canvas, caption, figure: element("figure", {}, canvas, caption) };
    const placeOf = (event) => panel.view?.placeAt(event.offsetX / canvas.clientWidth, event.offsetY / canvas.clientHeight);
    let last = null;
    let isDragged = false;
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => {
      [last, isDragged] = [event, false];
      canvas.setPointerCapture(event.pointerId);
      if (panel.kind === "slice") this.plane = panel.plane;
    };
    canvas.onpointermove = (event) => {
      if (!last) return;
      const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (!(isDragged ||= Math.hypot(right, down) > 5)) return;
      last = event;
      if (panel.kind === "surface") this.rotate(right / 2, down / 2);
      else if (event.buttons & 2) this.adjustWindow(-down / 300, right / 150);
      else if (panel.view) this.moveTo(placeOf(event));
    };
    canvas.onpointerup = (event) => {
      const place = last && !isDragged && event.button === 0 && placeOf(event);
      last = null;
      if (!place) return;
      this.moveTo(place);
      if (panel.kind === "surface") this.onPick?.(this.before.world(place));
    };
    canvas.ondblclick = () => panel.kind === "surface" && this.rotate(-this.yaw, -this.pitch);
    canvas.onwheel = (event) => {
      event.preventDefault();
      if (panel.kind === "surface") return;
      this.plane = panel.plane;
      this.scroll(-Math.sign(event.deltaY));
    };
    return panel;
  }
}
