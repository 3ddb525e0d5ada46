// Questions and short messages.

import { asRefusal } from "./api.js";
import { button, byId, fill, h } from "./dom.js";

const TOAST_TIME = 8000;

let toastTimer = 0;

/** @param {string} text */
export function toast(text, tone = "") {
    fill(byId("toast"), h(`p.${tone}`, text));
    clearTimeout(toastTimer);
    toastTimer = setTimeout(() => fill(byId("toast")), TOAST_TIME);
}

/** @param {unknown} error */
export function complain(error) {
    toast(asRefusal(error).message, "bad");
}

/** The focus starts on the way out, so that a key pressed twice does no harm.
 * @param {string} title @param {import("./dom.js").Child[]} body
 * @param {string} [verb] without one, there is nothing to agree to @returns {Promise<boolean>} */
export function confirm(title, body, verb, kind = "danger") {
    const dialog = document.createElement("dialog");
    const cancel = button(verb ? "Cancel" : "Close", () => dialog.close());
    const agree = verb && button(verb, () => dialog.close("yes"), kind);

    dialog.setAttribute("aria-label", title);
    document.body.append(fill(dialog, h("h2", title), h("div", ...body), h("footer", cancel,
        agree)));
    dialog.showModal();
    cancel.focus();
    return new Promise((resolve) => dialog.addEventListener("close", () => {
        dialog.remove();
        resolve(dialog.returnValue === "yes");
    }));
}
