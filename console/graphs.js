// What each sandbox has used while this page has been open, and pictures of that.

import { byId, h, size, write } from "./dom.js";

const SPAN = 300_000;
const SPAN_LEAST = 20_000;

/** @typedef {"cpu" | "memory" | "processes"} Measure */

export class History {
    /** @type {Sample[]} */
    samples = [];
    /** @type {Use | null} */
    last = null;

    /** @param {Use | null} use */
    add(use) {
        if (use && this.last && use.time > this.last.time) {
            // The total falls when it starts again, or loses a process that nobody waited for.
            const spent = Math.max(use.cpu_time - this.last.cpu_time, 0);

            this.samples = this.samples.filter((sample) => sample.time > use.time - SPAN);
            this.samples.push({ ...use, cpu: (100 * spent) / (use.time - this.last.time) });
        }
        this.last = use;
    }

    /** @param {Measure} measure */
    now(measure) {
        return measure === "cpu" ? this.last && this.samples.at(-1)?.cpu : this.last?.[measure];
    }
}

/** @param {string} name @param {Record<string, string>} attributes */
function shape(name, attributes) {
    const element = document.createElementNS("http://www.w3.org/2000/svg", name);

    for (const [key, value] of Object.entries(attributes))
        element.setAttribute(key, value);
    return element;
}

export class Graph {
    element = shape("svg", {
        viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true",
    });
    area = this.element.appendChild(shape("path", { class: "area" }));
    line = this.element.appendChild(shape("path", { class: "line" }));

    /** Returns the peak. The scale reaches at least `least`, so that noise looks like noise.
     * @param {Sample[]} samples @param {Measure} measure @param {number} least */
    draw(samples, measure, least) {
        const peak = Math.max(0, ...samples.map((sample) => sample[measure]));
        const end = samples.at(-1)?.time ?? 0;
        const span = Math.max(end - (samples[0]?.time ?? 0), SPAN_LEAST);
        const points = samples.map((sample) => [
            (100 - (100 * (end - sample.time)) / span).toFixed(1),
            (97 - (90 * sample[measure]) / Math.max(peak, least)).toFixed(1),
        ]);
        const path = points.length > 1 ? `M${points.join("L")}` : "";

        if (this.line.getAttribute("d") !== path) {
            this.line.setAttribute("d", path);
            this.area.setAttribute("d", path && `${path}V100H${points[0][0]}Z`);
        }
        return peak;
    }
}

/** @param {number} value */
export function percent(value) {
    return `${Math.round(value)}%`;
}

/** @param {Measure} measure @param {string} label @param {number} least
 * @param {(value: number) => string} format @returns {(history: History) => void} */
function card(measure, label, least, format) {
    const graph = new Graph();
    const value = h("strong");
    const peak = h("small");

    byId("graphs").append(h(`figure.${measure}`, h("figcaption", label, peak), value,
        graph.element));
    return (history) => {
        const now = history.now(measure);
        const most = graph.draw(history.samples, measure, least);

        write(value, typeof now === "number" ? format(now) : "–");
        write(peak, history.samples.length ? `peak ${format(most)}` : "");
    };
}

const cards = [
    card("cpu", "CPU", 100, percent),
    card("memory", "Memory", 16 << 20, size),
    card("processes", "Processes", 8, String),
];

/** @param {History} history */
export function drawGraphs(history) {
    byId("graphs").hidden = !history.last && history.samples.length === 0;
    cards.forEach((draw) => draw(history));
}
