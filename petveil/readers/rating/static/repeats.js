// A double click, or Enter pressed twice, is one wish. If its first half changes what is on screen, the second half
// would land on something that the reader has not seen, so it is dropped.

const REPEAT_MS = 700;
const REPEAT_PIXELS = 40;

let last = null;
let changed = false;
let frozenUntil = 0;

// The last input has put something else under the pointer.
export function screenChanged() {
  changed = true;
}

// The page has moved by itself, so no click already on its way can be trusted.
export function screenShifted() {
  frozenUntil = performance.now() + REPEAT_MS;
}

function repeats(event) {
  if (event.type !== last?.type) return false;
  const soon = event.timeStamp - last.timeStamp < REPEAT_MS;
  if (event.type === "keydown") return soon && event.key === "Enter" && last.key === "Enter";
  const near = Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < REPEAT_PIXELS;
  return near && (soon || event.detail > 1);
}

function screen(event) {
  const dropped = (changed && repeats(event)) || (event.type === "click" && event.timeStamp < frozenUntil);
  last = event;
  if (!dropped) return void (changed = false);
  event.preventDefault();
  event.stopImmediatePropagation();
}

for (const type of ["click", "keydown"]) addEventListener(type, screen, { capture: true });
// A button keeps the focus even from a click that is dropped, and the next Enter would press it.
addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
