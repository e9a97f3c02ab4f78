// The reader's session. The server decides which pair is due; this page only holds the scores not yet saved.

import { drawGuideSection, drawHelp, drawPicture, drawQuestion } from "./draw.js";
import { screenChanged, screenShifted } from "./repeats.js";
import { ask, Refusal } from "./server.js";

const SLOW_SAVE_MS = 400;
const WATCH_MS = 3000;

const byId = (id) => document.getElementById(id);
const say = (text) => (byId("notice").textContent = text);

let study, turn, view;
let scores = [];
let active = 0;
let busy = false;
let mayBeTen = false; // A 1 was just typed, on a scale that has 10.
let viewedMs = 0;
let viewedSince = null;

// Counts only the time in which the pair is on screen.
function updateClock() {
  if (viewedSince !== null) viewedMs += performance.now() - viewedSince;
  viewedSince = view === "rating" && !document.hidden ? performance.now() : null;
}

function show(name) {
  view = name;
  screenChanged();
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== name;
  byId(name).tabIndex = -1;
  byId(name).focus({ preventScroll: true }); // So that the arrow keys scroll the guide, and Enter presses no hidden button.
  updateClock();
}

// Runs one exchange with the server at a time. Keys pressed meanwhile are dropped, never applied to an unseen pair.
async function exchange(work) {
  if (busy) return;
  document.body.classList.toggle("busy", (busy = true));
  try {
    await work();
  } catch (error) {
    if (error.status === 401) refuse();
    else say("Something went wrong. Reload the page: all that you saved is kept.");
  } finally {
    document.body.classList.toggle("busy", (busy = false));
  }
}

function refuse() {
  for (const id of ["pair", "guide-questions", "reader", "count", "notice"]) byId(id).replaceChildren();
  byId("progress").hidden = true;
  show("refused");
}

async function request(path, body) {
  const waiting = path === "ratings" ? "Not saved yet: keep this page open. " : "";
  const slow = setTimeout(() => say(`${waiting}Waiting for the server…`), SLOW_SAVE_MS);
  try {
    return await ask(path, body, () => say(`${waiting}The server is not answering. Trying again…`));
  } finally {
    clearTimeout(slow);
    say("");
  }
}

async function load() {
  await describe(await request("study"));
  await present(await request("turn"));
}

// Puts the study's words on the page. Scores already given stay with their questions.
async function describe(next) {
  const { scale, questions } = next;
  const explained = questions.filter((question) => question.help || question.examples.length);
  const sections = await Promise.all(explained.map((question) => drawGuideSection(question, scale)));
  const given = new Map(study?.questions.map(({ name }, row) => [name, scores[row]]));
  const chosen = study?.questions[active].name;
  study = next;
  scores = questions.map(({ name }) => given.get(name) ?? null);
  document.title = byId("title").textContent = study.title;
  byId("reader").textContent = study.reader;
  byId("guide-text").textContent = study.guide.trim();
  byId("guide-scale").textContent =
    `Scores run from ${scale.low} (${scale.low_label}) to ${scale.high} (${scale.high_label}).` +
    (scale.high === 10 ? " Type 10 as 1 and 0, or as X. To follow a 1 with a 0, press ↓ between them." : "");
  byId("low-label").textContent = `${scale.low} ${scale.low_label}`;
  byId("high-label").textContent = `${scale.high_label} ${scale.high}`;
  byId("progress").hidden = study.open_ended;
  byId("guide-questions").replaceChildren(...sections);
  byId("questions").replaceChildren(
    ...questions.map((question, row) => drawQuestion(question, scale, (score) => tap(row, score), () => mark(row))),
  );
  byId("help").replaceChildren(...questions.map(drawHelp));
  mark(questions.findIndex(({ name }) => name === chosen));
}

async function present(next) {
  const sides = ["Left image", "Right image"];
  const pictures = await Promise.all(next.pictures.map((picture, side) => drawPicture(picture, sides[side])));
  turn = next;
  byId("pair").replaceChildren(...pictures);
  byId("toggle-region").hidden = !turn.pictures.some((picture) => picture.region);
  const total = study.open_ended ? "" : ` of ${turn.total}`;
  byId("count").textContent = turn.ticket ? `Pair ${turn.rated + 1}${total}` : `${turn.rated}${total} pairs rated`;
  Object.assign(byId("progress"), { max: turn.total || 1, value: turn.rated });
  byId("start-label").textContent = turn.guided ? "Back to the pair" : "Start";
  scores = study.questions.map(() => null);
  viewedMs = 0;
  viewedSince = null;
  show(!turn.guided ? "guide" : turn.ticket ? "rating" : "done");
  activate(0);
}

// Shows the scores, and this question as the current one. It moves nothing, so it is safe under a finger.
function mark(row) {
  mayBeTen = false;
  active = Math.min(Math.max(row, 0), scores.length - 1);
  [...byId("questions").children].forEach((question, index) => {
    question.classList.toggle("active", index === active);
    for (const point of question.querySelectorAll("button")) {
      point.setAttribute("aria-checked", Number(point.dataset.score) === scores[index]);
    }
  });
  [...byId("help").children].forEach((help, index) => help.classList.toggle("active", index === active));
  byId("rating").classList.toggle("complete", !scores.includes(null));
}

function activate(row) {
  mark(row);
  byId("questions").children[active].scrollIntoView({ block: "nearest" });
}

function tap(row, score) {
  if (busy) return;
  say("");
  scores[row] = score;
  byId("rating").focus({ preventScroll: true });
  mark(row + 1);
}

function give(score, next) {
  const { low, high } = study.scale;
  if (score < low || score > high) return say(`Scores run from ${low} to ${high}.`);
  say("");
  scores[active] = score;
  activate(next);
}

// Where the scale has 10, a 1 stays on its question until the next key shows whether it was the start of 10.
function type(number) {
  const { low, high } = study.scale;
  if (number === 0 && (mayBeTen || (low > 0 && high === 10))) return give(10, active + 1);
  if (mayBeTen) activate(active + 1);
  if (number !== 1 || high < 10) return give(number, active + 1);
  give(1, active);
  mayBeTen = true;
}

function nudge(step) {
  const { low, high } = study.scale;
  give(scores[active] === null ? Math.round((low + high) / 2) : scores[active] + step, active);
}

function erase() {
  const row = scores[active] === null ? Math.max(active - 1, 0) : active;
  scores[row] = null;
  activate(row);
}

function save() {
  if (scores.includes(null)) {
    activate(scores.indexOf(null));
    return say(`Not saved: “${study.questions[active].label}” has no score.`);
  }
  screenChanged();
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
  screenChanged();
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
  if (turn === before && latest.ticket !== before.ticket) exchange(load).then(screenShifted);
}

// Learns that the study was reworded, or that this link is off. A pair is never swapped while it is being scored.
async function watch() {
  try {
    if (!study || busy || document.hidden || view === "refused") return;
    const { edition } = await ask("edition", undefined, () => {});
    if (edition === study.edition) return;
    const latest = await ask("study", undefined, () => {});
    if (busy) return;
    const form = ({ scale, questions }) => JSON.stringify([scale, questions.map(({ name }) => name).sort()]);
    if (form(latest) === form(study)) await describe(latest);
    else await exchange(load);
    screenShifted();
    if (view !== "done") say("The study’s wording has changed. Check the guide and your scores.");
  } catch (error) {
    if (error.status === 401) refuse();
  } finally {
    setTimeout(watch, WATCH_MS);
  }
}

function numberOf(event) {
  // By position too, since some keyboards type the digits only with Shift.
  const digit = /^\d$/.test(event.key) ? event.key : event.code.match(/^Digit(\d)$/)?.[1];
  if (event.key.toLowerCase() === "x") return 10;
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
  const number = view === "rating" ? numberOf(event) : null;
  const action = number === null ? KEYS[view]?.[event.key.toLowerCase()] : () => type(number);
  if (!action) return;
  event.preventDefault();
  // A key held down must not score the questions after it.
  if (!busy && !event.repeat) action();
});

const BUTTONS = { start: leaveGuide, save, "toggle-region": toggleRegion, "open-guide": () => show("guide") };
for (const [id, action] of Object.entries(BUTTONS)) {
  byId(id).addEventListener("click", () => {
    byId(view).focus({ preventScroll: true }); // Or the next Enter would press this button again.
    if (!busy) action();
  });
}

document.addEventListener("visibilitychange", updateClock);
document.addEventListener("visibilitychange", catchUp);
addEventListener("focus", catchUp);
addEventListener("hashchange", () => location.reload());
addEventListener("beforeunload", (event) => busy && view === "rating" && event.preventDefault());
exchange(load).then(watch);
