// Ties the page together: which scan is in view, what each key does, and the decisions.

import { ask, name, suggestName } from "./asking.js";
import { $, counted } from "./dom.js";
import { showFacts } from "./facts.js";
import { Queue } from "./queue.js";
import { forgetLayers, get, post } from "./server.js";
import { Viewer } from "./viewer.js";

const FEATURES = ["the tip of the nose", "the middle of one eye", "the middle of the other eye"];
const POLL_MS = 1500;

const viewer = new Viewer();
const queue = new Queue((id) => attempt(() => open(id)));
// This tab's decisions, for Undo.
const made = [];
// By id, what was known of the next few scans a moment ago. The server refuses a decision on what has changed since.
const ahead = new Map();
let overview = { edition: "", revision: "" };
let scan = null;
let finding = -1;
let refreshing = Promise.resolve();

function tell(text, isError = false) {
  Object.assign($("#message"), { textContent: text, title: text, className: isError ? "error" : "" });
}

async function attempt(action) {
  try {
    await action();
  } catch (error) {
    tell(error.message, true);
    if (error.status === 409 && scan) await open(scan.id).catch(() => open(null));
  }
}

// Without an id, says where the release stands.
async function open(id) {
  stopMarking();
  queue.select(id);
  const known = ahead.get(id);
  ahead.delete(id);
  const found = id ? (known ?? (await get(`scans/${id}`))) : null;
  if (queue.current !== id) return;
  if (found?.id !== scan?.id) finding = found?.findings.findIndex(({ is_kept }) => is_kept === null) ?? -1;
  const isWhole = found?.id === scan?.id && viewer.isWhole;
  scan = found;
  describe();
  if (!scan) return;
  viewer.marks = scan.marks;
  const shown = viewer.show(scan, Boolean(isWhole)).then(async () => {
    if (scan?.id !== id) return;
    if (scan.findings[finding]?.is_kept === null) await viewer.showFinding(scan.findings[finding]);
    for (const next of new Set([queue.open, queue.neighbour(1), queue.neighbour(2)])) {
      if (!next || scan?.id !== id) continue;
      const { revision } = overview;
      const described = await get(`scans/${next.id}`);
      // A word on an uptake or a label changes what is said of the whole study.
      if (!described.findings.length && revision === overview.revision) ahead.set(next.id, described);
      await viewer.prepare(next.id, next.hasRegion);
    }
  });
  attempt(() => shown);
}

function describe() {
  $("#scan").hidden = $("#facts").hidden = !scan;
  $("#summary").hidden = Boolean(scan);
  $("#reject").disabled = !scan;
  $("#release").disabled = !scan || (scan.was_withheld && !scan.was_read);
  $("#release span").textContent = !scan || scan.was_withheld ? "Release as it is" : "Agree";
  $("#mark").disabled = !scan?.was_read;
  $("#spare").hidden = !(scan?.was_read && scan.row.modality === "PET");
  $("#undo").disabled = !made.length;
  if (scan) showFacts(scan, finding, handlers);
}

function describeRelease() {
  const { status, run } = overview;
  $("#apply").disabled = run.is_running || (!status.to_apply && status.is_current);
  $("#apply").classList.toggle("main", !status.awaiting);
  $("#apply span").textContent = status.to_apply ? counted(status.to_apply, "decision") : "";
  $("#running").hidden = !run.is_running;
  $("#running span").textContent = run.total ? `${run.step} ${run.done} of ${run.total}` : `${run.step}…`;
  if (run.total) Object.assign($("#running progress"), { max: run.total, value: run.done });
  else $("#running progress").removeAttribute("value");
  const isSigned = status.signature && !status.signature.void;
  $("#summary h1").textContent =
    run.is_running ? "Applying the decisions…"
    : run.has_failed && (status.to_apply || !status.is_current) ? "The decisions could not be applied"
    : status.awaiting ? `${counted(status.awaiting, "scan awaits", "scans await")} a decision. Press 1.`
    : status.to_apply ? "Every scan is decided on. Press A to apply the decisions."
    : !status.is_current ? "The release is not up to date. Press A."
    : status.held_back ? "The defaced faces did not pass the matching, so they are held back"
    : isSigned ? `Signed by ${status.signature.by} on ${status.signature.date.slice(0, 10)}`
    : "Nothing awaits a decision. Press 2 to spot-check what passed, or sign.";
  $("#counts").textContent = `As last applied: ${counted(status.proven, "scan")} passed, ` +
    `${status.by_decision} released by decision, and ${status.rejected} rejected.`;
  Object.assign($("#next"), { hidden: run.is_running || status.awaiting > 0, textContent: overview.next });
  Object.assign($("#output"), { hidden: !run.output, textContent: run.output ?? "" });
}

// One at a time, so that an older answer never replaces a newer.
function refresh() {
  return (refreshing = refreshing.catch(() => {}).then(async () => {
    const before = overview;
    const { scans, ...found } = await get(`overview?${new URLSearchParams({ edition: before.edition, revision: before.revision })}`);
    overview = { ...before, ...found };
    if (scans) {
      queue.scans = scans.map(([id, path, patient, state, modality, hasRegion]) => ({ id, path, patient, state, modality, hasRegion }));
      forgetLayers();
    }
    if (found.notes) {
      for (const id of ahead.keys()) if (scans || found.notes[id] !== queue.notes[id]) ahead.delete(id);
      queue.notes = found.notes;
      queue.update();
    }
    describeRelease();
    if (before.run?.is_running && !found.run.is_running) tell(found.run.has_failed ? "The run failed." : "The decisions were applied.", found.run.has_failed);
    // What the user is deciding on must not change beneath the question.
    if (!scan || !found.notes || $("#ask").open || viewer.onPick) return;
    const id = scan.id;
    const now = await get(`scans/${id}`).catch(() => null);
    if (scan?.id !== id || queue.current !== id || $("#ask").open || viewer.onPick) return;
    if (scans || !now) return open(now ? id : null);
    scan = now;
    describe();
  }));
}

// `target` has the id and the `seen` of the scan that the decision is on.
async function decide(target, wish, question) {
  const saved = await ask(question, (given) => post(`scans/${target.id}`, { ...given, ...wish, seen: target.seen }));
  if (!saved) return false;
  ahead.delete(target.id);
  made.push({ id: target.id, name: saved.name });
  queue.notes[target.id] = saved.wording;
  tell(`Saved: you ${saved.wording} · ${queue.scans.find(({ id }) => id === target.id)?.path}`);
  queue.update();
  return true;
}

async function settle(wish, question) {
  if (!(await decide(scan, wish, question))) return false;
  if (wish.act === "mark-face") await refresh(); // it may settle the rest of its study
  await open(queue.open?.id ?? null);
  await refresh();
  return true;
}

function release() {
  const about = !scan.was_withheld ? "It passed petveil's checks. This records that you looked at it, and agree."
    : scan.needs_with_face ? "A face was found in this scan. It will be released undefaced, with a clean header."
    : "Its voxels will be released unchanged, with a clean header. It counts as your decision, not as proven.";
  const title = !scan.was_withheld ? "Agree to its release" : scan.needs_with_face ? "Release it with its face" : "Release it as it is";
  return settle({ act: "release" }, { title, about, needsWithFace: scan.needs_with_face });
}

async function say(about, isKept) {
  const wish = { act: isKept ? "keep" : "replace", points: about.point ? [about.point] : [], label: about.label };
  const question = isKept
    ? { title: "Keep it as a lesion", about: `${about.name}: it stays as it is in every scan of the study, with the skin over it.` }
    : { title: "Erase it as anatomy", about: `${about.name}: whatever of it lies in the face is replaced.` };
  if (!(await decide({ id: about.scan, seen: about.seen }, wish, question))) return;
  await refresh();
  const next = scan.findings.findIndex(({ is_kept }) => is_kept === null);
  if (next >= 0) await chooseFinding(next);
  else if (about.is_kept === null) await open(queue.open?.id ?? null);
}

async function chooseFinding(number) {
  if (!scan?.findings.length) return;
  finding = number % scan.findings.length;
  describe();
  await viewer.showFinding(scan.findings[finding]);
}

async function withdraw(id, decision) {
  const { seen } = id === scan?.id ? scan : await get(`scans/${id}`);
  const save = (given) => post(`scans/${id}`, { ...given, act: "undo", undoes: decision, seen });
  const question = { title: "Withdraw the decision", about: "It stays in the history.", needsReason: false };
  const isOwn = made.some((one) => one.name === decision);
  if (!(await (isOwn ? save({ by: name() }) : ask(question, save)))) return;
  ahead.delete(id);
  if (isOwn) made.splice(made.findIndex((one) => one.name === decision), 1);
  tell("Saved: the decision is withdrawn.");
  await open(id);
  await refresh();
}

async function undo() {
  const last = made.at(-1);
  try {
    await withdraw(last.id, last.name);
  } catch (error) {
    if (error.status === 422) made.pop(); // it was withdrawn elsewhere
    throw error;
  }
}

function startMarking() {
  if (!viewer.before) return;
  viewer.onPick = (point) => attempt(() => setMarks([...viewer.marks, point.map((mm) => Math.round(mm * 10) / 10)]));
  viewer.arrange();
  return setMarks([]);
}

async function setMarks(points) {
  viewer.marks = points;
  viewer.redraw();
  [$("#actions").hidden, $("#marking").hidden] = [true, false];
  if (points.length < FEATURES.length) {
    $("#marking b").textContent = `${points.length + 1} of 3: click ${FEATURES[points.length]}`;
    return tell("Drag the surface to turn it. Or put the cross there in the slices, and press Enter.");
  }
  const question = { title: "Deface it here", about: "It will be defaced and proven like any other, and withheld if that fails." };
  if (!(await settle({ act: "mark-face", points }, question))) await setMarks(points.slice(0, -1));
}

function stopMarking() {
  if (!viewer.onPick) return;
  Object.assign(viewer, { onPick: null, marks: scan.marks });
  [$("#actions").hidden, $("#marking").hidden] = [false, true];
  viewer.arrange();
  viewer.redraw();
}

function showList(list) {
  queue.list = list;
  $("#search").value = "";
  queue.current = null;
  queue.update();
  return open((list === "decided" ? queue.shown[0] : queue.open)?.id ?? null);
}

function step(by) {
  const next = queue.neighbour(by) ?? (by < 0 && !scan ? queue.shown.at(-1) : null);
  return next || by > 0 ? open(next?.id ?? null) : null;
}

const handlers = {
  onFinding: (number) => attempt(() => chooseFinding(number)),
  onWord: (about, isKept) => attempt(() => say(about, isKept)),
  onWithdraw: (decision) => attempt(() => withdraw(scan.id, decision.name)),
  onOpen: (id) => attempt(() => open(id)),
};

// By selector, each button's key and action. A key does nothing while its button is hidden or disabled.
const BUTTONS = {
  "[data-list=queue]": ["1", () => showList("queue")],
  "[data-list=passed]": ["2", () => showList("passed")],
  "[data-list=decided]": ["3", () => showList("decided")],
  "#apply": ["a", () => post("apply").then(() => open(null)).then(refresh)],
  "#keys": ["?", () => $("#help").showModal()],
  "#previous": ["arrowleft", () => step(-1)],
  "#following": ["arrowright", () => step(1)],
  "#release": ["r", release],
  "#reject": ["x", () => settle({ act: "reject" }, { title: "Reject it", about: "It will be left out of the release." })],
  "#mark": ["f", startMarking],
  "#spare": ["l", () => viewer.before && say({ scan: scan.id, seen: scan.seen, name: "The uptake at the cross", point: viewer.point }, true)],
  "#undo": ["u", undo],
  "#place": ["enter", () => viewer.onPick(viewer.point)],
  "#back": ["backspace", () => setMarks(viewer.marks.slice(0, -1))],
  "#cancel": ["escape", () => (stopMarking(), tell(""))],
  "#window": ["w", () => viewer.setWindow(viewer.window + 1)],
  "#outlines": ["o", () => (($("#outlines").ariaPressed = viewer.showsOutlines = !viewer.showsOutlines), viewer.redraw())],
  "#whole": ["v", () => viewer.show(scan, !viewer.isWhole)],
  "#turn": ["]", () => viewer.rotate(15)],
};
const KEYS = {
  "[": () => viewer.rotate(-15),
  ",": () => viewer.shiftLevel(-16),
  ".": () => viewer.shiftLevel(16),
  "+": () => viewer.adjustWindow(0.1),
  "=": () => viewer.adjustWindow(0.1),
  "-": () => viewer.adjustWindow(-0.1),
  "/": () => $("#search").select(),
  arrowup: (event) => viewer.scroll(event.shiftKey ? 5 : 1),
  arrowdown: (event) => viewer.scroll(event.shiftKey ? -5 : -1),
  p: () => ((viewer.plane = (viewer.plane + 1) % 3), viewer.redraw("slice")),
  s: () => queue.shown.length && open(queue.shown[Math.floor(Math.random() * queue.shown.length)].id),
  n: () => chooseFinding(finding + 1),
  k: () => scan?.findings[finding] && say(scan.findings[finding], true),
  e: () => scan?.findings[finding] && say(scan.findings[finding], false),
};
for (const [selector, [key, action]] of Object.entries(BUTTONS)) {
  $(selector).onclick = (event) => (event.detail && $(selector).blur(), attempt(action));
  KEYS[key] = () => !$(selector).disabled && $(selector).checkVisibility() && action();
}

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  const isChord = event.metaKey || (event.ctrlKey && !event.altKey) || (event.altKey && key.startsWith("arrow"));
  if ($("dialog[open]") || isChord || (key === "enter" && event.target.matches("button"))) return;
  if (event.target === $("#search")) {
    if (key === "enter" || key === "escape") $("#search").blur();
    if (key === "enter" && queue.shown.length) attempt(() => open(queue.shown[0].id));
  } else if (key in KEYS) {
    event.preventDefault();
    // Until the scan that was asked for is in view, a key that decides would decide on the one before it.
    if ((scan?.id ?? null) === queue.current || !"rxflke".includes(key)) attempt(() => KEYS[key](event));
  }
};
$("#search").oninput = () => queue.update();
$("#help button").onclick = () => $("#help").close();
addEventListener("hashchange", () => location.reload());

try {
  await refresh();
  suggestName(overview.by);
  await showList("queue");
  setInterval(() => document.hidden || attempt(refresh), POLL_MS);
} catch (error) {
  $("#summary").hidden = false;
  $("#summary h1").textContent = error.message;
  $("#next").textContent = "Open the whole link that petveil review printed. It changes each time that the server starts.";
  $("header nav").hidden = $("#queue").hidden = $("footer").hidden = $("#apply").hidden = true;
}
