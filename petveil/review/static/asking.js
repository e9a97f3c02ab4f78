// Asks for a decision's reason. The last one for the same kind of decision is offered, so that Enter repeats it.

import { $ } from "./dom.js";

const reasons = {};
const form = $("#ask form");
const { reason, by, word } = form.elements;

export const name = () => by.value.trim();

export function suggestName(given) {
  by.value ||= given ?? sessionStorage.getItem("by") ?? "";
}

// Calls `save` until it succeeds, and resolves to what it gave; or to null if the user gives up.
export function ask({ title, about, needsWithFace = false, needsReason = true }, save) {
  $("#ask h2").textContent = title;
  $("#ask .about").textContent = about;
  $("#ask .error").textContent = "";
  Object.assign(word, { checked: false, required: needsWithFace }).parentElement.hidden = !needsWithFace;
  Object.assign(reason, { value: reasons[title] ?? "", required: needsReason });
  $("#ask").showModal();
  reason.select();
  return new Promise((resolve, reject) => {
    const confirm = $("#ask .main");
    form.querySelector("[type=button]").onclick = () => $("#ask").close();
    $("#ask").onclose = () => $("#ask").open || confirm.disabled || resolve(null);
    form.onsubmit = async (event) => {
      event.preventDefault();
      confirm.disabled = true;
      reasons[title] = reason.value;
      sessionStorage.setItem("by", name());
      try {
        resolve(await save({ by: name(), reason: reason.value, with_face: word.checked }));
        $("#ask").close();
      } catch (error) {
        $("#ask .error").textContent = error.message;
        if (error.status === 409 || !$("#ask").open) {
          reject(error);
          $("#ask").close();
        }
      } finally {
        confirm.disabled = false;
      }
    };
  });
}
