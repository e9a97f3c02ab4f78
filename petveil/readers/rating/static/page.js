// The reader's session. The server decides which pair is due; this page only holds the scores not yet saved.

import { drawGuideSection, drawPicture, drawQuestion } from "./draw.js";
import { ask, Refusal } from "./server.js";

const byId = (id) => document.getElementById(id);
const say = (text) => (byId("notice").textContent = text);

let study, turn, view;
let scores = [];
let active = 0;
let busy = false;
let viewedMs = 0;
let viewedSince = null;

// Counts only the time in which the pair is on screen.
function updateClock() {
  if (viewedSince !== null) viewedMs += performance.now() - viewedSince;
  viewedSince = view === "rating" && !document.hidden ? performance.now() : null;
}

function show(name) {
  view = name;
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== name;
  byId(name).tabIndex = -1;
  byId(name).focus(); // So that the arrow keys scroll the guide, and Enter presses no hidden button.
  updateClock();
}

// Runs one exchange with the server at a time. Keys pressed meanwhile are dropped, never applied to an unseen pair.
async function exchange(work) {
  if (busy) return;
  document.body.classList.toggle("busy", (busy = true));
  try {
    await work();
  } catch (error) {
    if (error.status === 401) show("refused");
    else say("Something went wrong. Reload the page: all that you saved is kept.");
  } finally {
    document.body.classList.toggle("busy", (busy = false));
  }
}

async function request(path, body) {
  const waiting = path === "ratings" ? "Not saved yet: keep this page open. " : "";
  try {
    return await ask(path, body, () => say(`${waiting}The server is not answering. Trying again…`));
  } finally {
    say("");
  }
}

async function load() {
  study = await request("study");
  const { scale, questions } = study;
  document.title = byId("title").textContent = study.title;
  byId("reader").textContent = study.reader;
  byId("guide-text").textContent = study.guide.trim();
  byId("guide-scale").textContent =
    `Scores run from ${scale.low} (${scale.low_label}) to ${scale.high} (${scale.high_label}).` +
    (scale.high === 10 ? ` The key for 10 is ${scale.low === 0 ? "X" : "0"}.` : "");
  byId("low-label").textContent = `${scale.low} ${scale.low_label}`;
  byId("high-label").textContent = `${scale.high_label} ${scale.high}`;
  const explained = questions.filter((question) => question.help || question.examples.length);
  byId("guide-questions").replaceChildren(...(await Promise.all(explained.map((q) => drawGuideSection(q, scale)))));
  byId("questions").replaceChildren(...questions.map((q, row) => drawQuestion(q, scale, (score) => give(row, score))));
  await present(await request("turn"));
}

async function present(next) {
  const sides = ["Left image", "Right image"];
  const pictures = await Promise.all(next.pictures.map((picture, side) => drawPicture(picture, sides[side])));
  turn = next;
  byId("pair").replaceChildren(...pictures);
  byId("toggle-region").hidden = !turn.pictures.some((picture) => picture.region);
  byId("count").textContent = turn.ticket
    ? `Pair ${turn.rated + 1} of ${turn.total}`
    : `${turn.rated} of ${turn.total} pairs rated`;
  Object.assign(byId("progress"), { max: turn.total || 1, value: turn.rated });
  byId("start-label").textContent = turn.guided ? "Back to the pair" : "Start";
  scores = study.questions.map(() => null);
  viewedMs = 0;
  viewedSince = null;
  show(!turn.guided ? "guide" : turn.ticket ? "rating" : "done");
  activate(0);
}

function activate(row) {
  active = Math.min(Math.max(row, 0), scores.length - 1);
  [...byId("questions").children].forEach((question, index) => {
    question.classList.toggle("active", index === active);
    for (const point of question.querySelectorAll("button")) {
      point.setAttribute("aria-checked", Number(point.dataset.score) === scores[index]);
    }
  });
  byId("questions").children[active].scrollIntoView({ block: "nearest" });
  byId("help").textContent = study.questions[active].help;
  byId("rating").classList.toggle("complete", !scores.includes(null));
}

function give(row, score, next = row + 1) {
  if (busy || score < study.scale.low || score > study.scale.high) return;
  scores[row] = score;
  byId("rating").focus();
  activate(next);
}

function nudge(step) {
  const { low, high } = study.scale;
  give(active, scores[active] === null ? Math.round((low + high) / 2) : scores[active] + step, active);
}

function erase() {
  const row = scores[active] === null ? Math.max(active - 1, 0) : active;
  scores[row] = null;
  activate(row);
}

function save() {
  if (scores.includes(null)) return activate(scores.indexOf(null));
  exchange(async () => {
    updateClock();
    const named = Object.fromEntries(study.questions.map(({ name }, row) => [name, scores[row]]));
    try {
      await present(await request("ratings", { ticket: turn.ticket, scores: named, seconds: viewedMs / 1000 }));
    } catch (error) {
      if (!(error instanceof Refusal) || error.status === 401) throw error;
      await load();
      say("Those scores were not saved: that pair was already rated in another window, or the study has changed.");
    }
  });
}

function leaveGuide() {
  if (turn.guided) show("rating");
  else exchange(() => request("start", {}).then(load));
}

function toggleRegion() {
  const hidden = document.body.classList.toggle("no-region");
  byId("region-label").textContent = hidden ? "Show region" : "Hide region";
}

// Another tab may have moved on while this one was out of sight.
async function catchUp() {
  if (busy || document.hidden || !["rating", "done"].includes(view)) return;
  const before = turn;
  const latest = await ask("turn", undefined, () => {}).catch(() => before);
  if (turn === before && latest.ticket !== before.ticket) exchange(load);
}

function scoreOf(event) {
  // By position too, since some keyboards type the digits only with Shift.
  const digit = /^\d$/.test(event.key) ? event.key : event.code.match(/^Digit(\d)$/)?.[1];
  if (event.key.toLowerCase() === "x" || (digit === "0" && study.scale.low > 0)) return 10;
  return digit === undefined ? null : Number(digit);
}

const KEYS = {
  guide: { enter: leaveGuide, r: toggleRegion, g: () => turn.guided && leaveGuide() },
  rating: {
    enter: save,
    r: toggleRegion,
    g: () => show("guide"),
    backspace: erase,
    arrowup: () => activate(active - 1),
    arrowdown: () => activate(active + 1),
    arrowleft: () => nudge(-1),
    arrowright: () => nudge(1),
  },
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter" && event.target.matches("button")) return;
  const score = view === "rating" ? scoreOf(event) : null;
  const action = score === null ? KEYS[view]?.[event.key.toLowerCase()] : () => give(active, score);
  if (!action) return;
  event.preventDefault();
  // A key held down must not score the questions after it.
  if (!busy && !event.repeat) action();
});

const BUTTONS = { start: leaveGuide, save, "toggle-region": toggleRegion, "open-guide": () => show("guide") };
for (const [id, action] of Object.entries(BUTTONS)) {
  byId(id).addEventListener("click", () => {
    byId(view).focus(); // Or the next Enter would press this button again.
    if (!busy) action();
  });
}

document.addEventListener("visibilitychange", updateClock);
document.addEventListener("visibilitychange", catchUp);
addEventListener("focus", catchUp);
addEventListener("hashchange", () => location.reload());
addEventListener("beforeunload", (event) => busy && view === "rating" && event.preventDefault());
exchange(load);
