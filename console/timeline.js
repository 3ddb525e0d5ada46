// A window on one sandbox's log. It follows the end until the user asks for earlier events.

import { about, asRefusal, get } from "./api.js";
import { button, checkbox, fill, h, oneLine, tag, write } from "./dom.js";

const PAGE = 500;
const KEPT = 3000;

/** @param {LogEvent} event */
function draw(event) {
    const denied = event.decision === "deny";
    const alarming = denied || ["alert", "limit", "kill"].includes(event.event);
    const tone = alarming ? "bad" : event.decision === "ask" ? "warn" : "";
    // The marks come from fields, and stand before any text that a sandbox could imitate them in.
    const row = h(`li.${tone}.${event.detail ? "detail" : ""}`,
        h("time", new Date(event.time).toLocaleTimeString("en-GB")), h("b", event.event),
        h("span", denied && tag("denied", "bad"), event.reported_by && tag("guest-reported",
            "warn"),
            oneLine(event.summary),
            denied && event.remedy && h("small", `to allow it: ${oneLine(event.remedy)}`)));

    row.dataset.seq = String(event.seq);
    return row;
}

/** @param {string} name @returns {Panel} */
export function timeline(name) {
    const rows = h("ol.events");
    const status = h("span.status");
    const earlier = button("Show earlier events", () => guarded(goBack), "more");
    const latest = button("Go to the latest events", () => guarded(goToEnd), "more");
    const scroller = h("div.scroller", earlier, rows, latest);
    const denials = checkbox("Only denials and alerts", () => rows.classList.toggle("only-bad"));
    const details = checkbox("Details", () => rows.classList.toggle("with-details"));
    let next = 0;
    let busy = false;

    /** @param {string} query @returns {Promise<LogPage>} */
    const read = (query) => get(about(name, `log?${query}`));
    /** @param {Element | null} row */
    const seqOf = (row) => Number(row?.getAttribute("data-seq") ?? 1);

    /** @param {() => Promise<void>} work */
    async function guarded(work) {
        if (busy)
            return;
        busy = true;
        try {
            await work();
            write(status, "");
        } catch (error) {
            write(status, asRefusal(error).message);
        }
        earlier.hidden = seqOf(rows.firstElementChild) <= 1;
        busy = false;
    }

    async function goToEnd() {
        const page = await read(`limit=${PAGE}`);

        fill(rows, ...page.events.map(draw));
        next = page.next;
        latest.hidden = true;
        earlier.hidden = seqOf(rows.firstElementChild) <= 1;
        scroller.scrollTop = scroller.scrollHeight;
    }

    async function goBack() {
        const first = seqOf(rows.firstElementChild);
        /** @type {LogEvent[]} */
        const events = [];

        // A page of long events ends early.
        for (let from = Math.max(first - PAGE, 1), more = true; more && from < first;) {
            const page = await read(`from=${from}&limit=${first - from}`);

            events.push(...page.events);
            ({ next: from, more } = page);
        }
        rows.prepend(...events.map(draw));
        while (rows.childElementCount > KEPT) {
            rows.lastElementChild?.remove();
            latest.hidden = false;
        }
    }

    async function follow() {
        const page = await read(`from=${next}&limit=${PAGE}`);
        const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;

        rows.append(...page.events.map(draw));
        next = page.next;
        if (!atEnd) {
            // What is being read stays, and following stops instead.
            latest.hidden = rows.childElementCount <= KEPT;
            return;
        }
        while (rows.childElementCount > KEPT)
            rows.firstElementChild?.remove();
        scroller.scrollTop = scroller.scrollHeight;
    }

    earlier.hidden = latest.hidden = true;
    scroller.tabIndex = 0;
    guarded(goToEnd);
    return {
        element: h("div.panel", h("div.tools", denials.element, details.element, status), scroller),
        refresh: () => latest.hidden && guarded(next ? follow : goToEnd),
    };
}
