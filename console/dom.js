// Building the page. Every string goes through visible(), so that none needs to be trusted.

// Controls, and what reorders text, draws nothing, or passes for a space or a line break.
const UNSEEN = /(?![\t\n ])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

// A text of nothing else must not cost an element for each character.
const MARKS_MAX = 200;

/** @typedef {Node | string | false | null | undefined} Child */

/** @param {string} character */
function spell(character) {
    return `‹U+${(character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0")}›`;
}

/** @param {string} text */
function visible(text) {
    const parts = document.createDocumentFragment();
    let done = 0;

    for (const found of text.matchAll(UNSEEN)) {
        if (parts.childElementCount === MARKS_MAX)
            break;
        const at = found.index ?? 0;
        parts.append(text.slice(done, at), h("span.unseen", spell(found[0])));
        done = at + found[0].length;
    }
    parts.append(text.slice(done).replace(UNSEEN, spell));
    return parts;
}

/** For a name, in which a line break would pass for another name.
 * @param {string} text */
export function oneLine(text) {
    return text.replace(/[\t\n]/g, spell);
}

/** @template {Element} T @param {T} element @param {Child[]} children */
export function fill(element, ...children) {
    element.replaceChildren(
        ...children.flatMap((child) =>
            !child ? [] : typeof child === "string" ? [visible(child)] : [child]));
    return element;
}

/** @param {string} selector a tag and its classes, as "p.note" @param {Child[]} children */
export function h(selector, ...children) {
    const [tag, ...classes] = selector.split(".");
    const element = document.createElement(tag);

    element.classList.add(...classes.filter(Boolean));
    return fill(element, ...children);
}

/** @type {WeakMap<Element, string>} */
const written = new WeakMap();

/** Leaves a text that is the same alone, and with it the user's selection.
 * @param {Element} element @param {string} text */
export function write(element, text) {
    if (written.get(element) !== text)
        fill(element, text);
    written.set(element, text);
}

/** @param {string} id */
export function byId(id) {
    return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} label @param {() => unknown} act */
export function button(label, act, kind = "") {
    const element = h(`button.${kind}`, label);

    element.addEventListener("click", act);
    return element;
}

/** Unlike `disabled`, this lets it keep the focus.
 * @param {Element} element @param {boolean} on */
export function enable(element, on) {
    element.setAttribute("aria-disabled", String(!on));
}

/** @param {string} label @param {() => unknown} [changed] */
export function checkbox(label, changed = () => {}) {
    const input = Object.assign(document.createElement("input"), { type: "checkbox" });

    input.addEventListener("change", changed);
    return { input, element: h("label.check", input, label) };
}

/** @param {string} text */
export function tag(text, tone = "") {
    return h(`span.tag.${tone}`, text);
}

/** Draws `step` of the items into `parent`, and more on request.
 * @template T @param {HTMLElement} parent @param {T[]} items @param {number} step
 * @param {string} noun @param {(item: T) => Node} draw */
export function inSteps(parent, items, step, noun, draw) {
    let shown = 0;
    const more = button("", advance, "more");

    function advance() {
        more.before(...items.slice(shown, (shown += step)).map((item) => draw(item)));
        if (shown < items.length)
            return write(more, `Show more: ${count(items.length - shown, noun)} left`);
        if (document.activeElement === more) {
            parent.tabIndex = -1;
            parent.focus({ preventScroll: true });
        }
        more.remove();
    }
    parent.append(more);
    advance();
    return parent;
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
    return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
    const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
    const value = bytes / 1024 ** power;

    return `${value.toFixed(power && value < 10 ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
    const [unit, name] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"]
        : seconds < 172800 ? [3600, "h"] : [86400, "days"];

    return `${Math.max(Math.floor(seconds / unit), 0)} ${name}`;
}
