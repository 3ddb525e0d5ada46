// The list of sandboxes, newest first. A row lasts as long as its sandbox, and keeps its history.

import { byId, count, h, oneLine, size, write } from "./dom.js";
import { Graph, History, percent } from "./graphs.js";

const SPARK_SAMPLES = 30;

const list = byId("list");
const filter = /** @type {HTMLInputElement} */ (byId("filter"));

let rowsMade = 0;

export class Entry {
    history = new History();
    spark = new Graph();
    badge = h("span.count");
    summary = h("small");
    element = h("li");

    /** @param {Sandbox} sandbox */
    constructor(sandbox) {
        this.sandbox = sandbox;
        this.element.append(h("i.dot"), h("div", h("b", sandbox.name), this.badge), this.summary,
            this.spark.element);
        this.element.id = `row-${rowsMade++}`;
        this.element.setAttribute("role", "option");
    }

    /** @param {Sandbox} sandbox */
    update(sandbox) {
        const { state, use, files, approvals } = (this.sandbox = sandbox);

        this.history.add(use);
        if (this.element.dataset.state !== state)
            this.element.dataset.state = state;
        write(this.badge, approvals.length ? String(approvals.length) : "");
        write(this.summary, use && state === "running"
            ? `${percent(this.history.now("cpu") ?? 0)} · ${size(use.memory)}`
            : files ? `${state} · ${count(files, "file")}` : state);
        this.spark.draw(use ? this.history.samples.slice(-SPARK_SAMPLES) : [], "cpu", 100);
    }
}

/** @param {Sandbox} sandbox */
export function factsOf({ command, template, tier, workspace }) {
    return oneLine([template, tier && `${tier} tier`, workspace?.split("/").at(-1), command]
        .filter(Boolean).join(" · "));
}

export class List {
    /** By time and name, since a name can be taken again.
     * @type {Map<string, Entry>} */
    entries = new Map();
    /** @type {Entry[]} */
    shown = [];
    /** @type {Entry | undefined} */
    chosen;

    /** @param {() => void} changed @param {() => void} opened */
    constructor(changed, opened) {
        this.changed = changed;
        filter.addEventListener("input", () => this.arrange());
        filter.addEventListener("keydown", (event) => {
            if (["Enter", "ArrowDown"].includes(event.key))
                list.focus();
        });
        list.addEventListener("click", ({ target }) => {
            const entry = this.shown.find(({ element }) =>
                element.contains(/** @type {Node} */ (target)));

            if (entry) {
                this.choose(entry);
                opened();
            }
        });
        list.addEventListener("keydown", (event) => {
            const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: 10, PageUp: -10,
                End: Infinity, Home: -Infinity };
            const step = new Map(Object.entries(steps)).get(event.key);

            if (step) {
                event.preventDefault();
                this.move(step);
            } else if (event.key === "Enter") {
                event.preventDefault();
                opened();
            }
        });
    }

    /** @param {Sandbox[]} sandboxes */
    update(sandboxes) {
        const before = this.entries;

        this.entries = new Map();
        for (const sandbox of sandboxes.sort((a, b) => (a.created < b.created ? 1 : -1))) {
            const key = `${sandbox.created} ${sandbox.name}`;
            const entry = before.get(key) ?? new Entry(sandbox);

            entry.update(sandbox);
            this.entries.set(key, entry);
        }
        this.arrange();
    }

    arrange() {
        const words = filter.value.toLowerCase().split(" ");
        const place = Math.max(this.chosen ? this.shown.indexOf(this.chosen) : 0, 0);
        const shown = [...this.entries.values()].filter(({ sandbox }) => {
            const text = `${sandbox.name} ${sandbox.state} ${factsOf(sandbox)}`.toLowerCase();

            return words.every((word) => text.includes(word));
        });
        const kept = new Set(shown);

        this.shown.forEach((entry) => kept.has(entry) || entry.element.remove());
        this.shown = shown;
        let next = list.firstElementChild;
        for (const { element } of shown) {
            if (element === next)
                next = element.nextElementSibling;
            else
                list.insertBefore(element, next);
        }
        if (!this.chosen || !kept.has(this.chosen))
            this.choose(shown[Math.min(place, shown.length - 1)]);
    }

    /** @param {Entry | undefined} entry */
    choose(entry) {
        if (entry === this.chosen)
            return;
        this.chosen?.element.removeAttribute("aria-selected");
        this.chosen = entry;
        entry?.element.setAttribute("aria-selected", "true");
        entry?.element.scrollIntoView({ block: "nearest" });
        list.setAttribute("aria-activedescendant", entry?.element.id ?? "");
        this.changed();
    }

    /** @param {number} step */
    move(step) {
        const place = (this.chosen ? this.shown.indexOf(this.chosen) : 0) + step;

        this.choose(this.shown[Math.max(Math.min(place, this.shown.length - 1), 0)]);
    }
}
