// Users' text only ever enters the page as text nodes, through these.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const counted = (count, one, several = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : several}`;

export const STATES = {
  awaiting: "Withheld",
  held_back: "Held back",
  proven: "Passed",
  by_decision: "Released by decision",
  rejected: "Rejected",
};
