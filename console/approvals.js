// The queue of approvals. A click or a key that was meant for one must never answer another, so:
// new cards go to the end; one that is over keeps its place and size while the pointer or the focus
// is in the queue; and a card that has just appeared or moved takes no answer for a moment.

import { about, post } from "./api.js";
import { complain, confirm } from "./dialogs.js";
import { button, byId, duration, enable, h, oneLine, size, tag, write } from "./dom.js";

const SETTLES = 700;
const LINGERS = 6000;

const queue = byId("queue");

/** @param {Approval} approval */
function drawRequest(approval) {
    const { action, query, body, body_is_whole, length, also_as } = approval;
    const facts = Object.entries({
        runs: approval.program, in: approval.dir, port: approval.port?.toString(),
        GraphQL: approval.graphql, because: approval.rule,
    });

    return [
        h("pre.action", oneLine(action + (query ? `?${query}` : ""))),
        approval.cut && h("p.notice.bad", "Its arguments go on beyond what is shown."),
        also_as && h("p.notice.bad", `The server may take it for ${oneLine(also_as)}.`),
        h("dl", ...facts.flatMap(([name, value]) => value ? [h("dt", name), h("dd",
            oneLine(value))] : [])),
        approval.headers && h("div", h("small", "headers"), h("pre", approval.headers)),
        body && h("div", h("small", "body"), h("pre", body)),
        body_is_whole === false && h("p.notice.warn",
            `The body goes on: ${length ? size(length) : "an unknown amount"} in all.`),
    ];
}

class Card {
    clock = h("span.clock");
    /** @type {"waiting" | "answering" | "over"} */
    state = "waiting";
    ended = 0;
    settled = false;
    timer = 0;

    /** @param {Approval} approval @param {Caller} caller */
    constructor(approval, caller) {
        this.approval = approval;
        this.buttons = !caller.may_answer ? [] : [
            button("Approve once", () => this.answer("once"), "primary"),
            button("Deny", () => this.answer(null)),
            button("For this sandbox…", () => this.answer("sandbox"), "quiet"),
            ...(caller.local ? [button("Always…", () => this.answer("always"), "quiet")] : []),
        ];
        this.element = h("article.card",
            h("header", h("b", approval.sandbox), tag(approval.kind), this.clock),
            approval.reported_by && tag("guest-reported", "warn"), ...drawRequest(approval),
            h("footer", ...this.buttons, !caller.may_answer && "This key may not answer."));
        this.element.tabIndex = 0;
        this.element.setAttribute("aria-label", `${approval.kind} of ${approval.sandbox}`);
        this.unsettle();
    }

    get takesAnswer() {
        return this.state === "waiting" && this.settled && this.buttons.length > 0;
    }

    show() {
        this.element.dataset.state = this.state;
        this.buttons.forEach((element) => enable(element, this.takesAnswer));
    }

    unsettle() {
        this.settled = false;
        this.show();
        clearTimeout(this.timer);
        this.timer = setTimeout(() => {
            this.settled = true;
            this.show();
        }, SETTLES);
    }

    /** @param {string} outcome */
    end(outcome) {
        this.state = "over";
        this.ended = Date.now();
        write(this.clock, outcome);
        this.show();
    }

    /** @param {string} scope */
    confirmLasting(scope) {
        const { sandbox, covers, kind } = this.approval;

        return confirm(scope === "always" ? "Approve for every sandbox of this workspace?"
            : `Approve whenever ${sandbox} does this?`, [
            h("pre", oneLine(covers)),
            kind === "request" && h("p", "That covers any query and any body."),
        ], "Approve", "primary");
    }

    /** @param {string | null} scope null denies it */
    async answer(scope) {
        const { sandbox, id } = this.approval;

        if (!this.takesAnswer || (scope && scope !== "once" && !await this.confirmLasting(scope)))
            return;
        this.state = "answering";
        this.show();
        try {
            await post(about(sandbox,
                `approvals/${encodeURIComponent(id)}/${scope ? "approve" : "deny"}`),
                scope ? { scope } : {});
            this.end(scope ? "approved" : "denied");
        } catch (error) {
            complain(error);
            this.state = "waiting";
            this.show();
        }
    }
}

/** @type {Map<string, Card>} */
const cards = new Map();

function sweep() {
    let moved = false;

    if (byId("asks").matches(":hover, :focus-within") || document.querySelector("dialog"))
        return;
    for (const [key, card] of cards) {
        if (card.state === "over" && Date.now() - card.ended > LINGERS) {
            card.element.remove();
            cards.delete(key);
            moved = true;
        }
    }
    // Where the queue is scrolled to its end, those above move too.
    if (moved)
        cards.forEach((card) => card.unsettle());
}

/** Returns how many wait.
 * @param {Sandbox[]} sandboxes @param {Caller} caller */
export function updateQueue(sandboxes, caller) {
    const waiting = new Map(sandboxes.flatMap((sandbox) => sandbox.approvals)
        .map((approval) => [`${approval.sandbox} ${approval.id}`, approval]));
    // A supervisor that did not answer in time may still have its approvals.
    const silent = new Set(sandboxes.filter(({ state, use }) => state === "running" && !use)
        .map(({ name }) => name));

    for (const [key, card] of cards)
        if (card.state === "waiting" && !waiting.has(key) && !silent.has(card.approval.sandbox))
            card.end("no longer waits");
    sweep();
    for (const [key, approval] of waiting) {
        const card = cards.get(key) ?? new Card(approval, caller);

        if (!cards.has(key))
            queue.append(card.element);
        cards.set(key, card);
        if (card.state === "waiting" && approval.seconds_left !== null)
            write(card.clock, `denied in ${duration(approval.seconds_left)}`);
    }
    return waiting.size;
}

function focused() {
    return [...cards.values()].find(({ element }) => element.contains(document.activeElement));
}

/** Goes to the next that waits, after the one with the focus. */
export function focusApproval() {
    const all = [...cards.values()];
    const current = focused();
    const start = current ? all.indexOf(current) + 1 : 0;

    [...all.slice(start), ...all].find((card) => card.state === "waiting")?.element.focus();
}

/** @param {string | null} scope */
export function answerFocused(scope) {
    focused()?.answer(scope);
}
