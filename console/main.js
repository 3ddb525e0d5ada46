// Signing in, polling, the chosen sandbox, and the keyboard.

import { about, asRefusal, get, hasKey, post, setKey } from "./api.js";
import { answerFocused, focusApproval, updateQueue } from "./approvals.js";
import { changes } from "./changes.js";
import { complain, confirm, toast } from "./dialogs.js";
import { byId, duration, enable, fill, h, size, write } from "./dom.js";
import { drawGraphs } from "./graphs.js";
import { List, factsOf } from "./list.js";
import { timeline } from "./timeline.js";

const PERIOD = 1000;
const PERIOD_HIDDEN = 5000;
const REST = 5; // times as long as a poll took, so that many sandboxes do not keep the server busy
const REST_MAX = 15_000;
const THEME = "berm-theme";
const TABS = ["timeline", "changes"];

/** @type {Caller | null} */
let caller = null;
/** @type {(Panel & {reload?(): void, apply?(): void}) | null} */
let panel = null;
let tab = TABS[0];

const list = new List(openPanel, focusPanel);

/** Where the window is narrow, only one shows.
 * @param {string} pane */
function showPane(pane) {
    document.body.dataset.pane = pane;
}

/** @param {Sandbox} sandbox */
function isUp({ state, use }) {
    return state === "running" || use !== null;
}

function drawChosen() {
    const entry = list.chosen;

    byId("chosen").hidden = !entry;
    byId("nothing").hidden = Boolean(entry);
    if (!entry)
        return;
    const { name, state, created, workspace } = entry.sandbox;
    const age = duration((Date.now() - Date.parse(created)) / 1000);
    write(byId("name"), name);
    write(byId("state"), state);
    write(byId("facts"), `${age} old · ${factsOf(entry.sandbox)}`);
    byId("facts").title = workspace ?? "";
    byId("state").dataset.state = state;
    enable(byId("kill"), isUp(entry.sandbox));
    drawGraphs(entry.history);
}

function openPanel() {
    const name = list.chosen?.sandbox.name;
    const hadFocus = byId("panel").contains(document.activeElement);

    for (const each of TABS)
        byId(`tab-${each}`).setAttribute("aria-selected", String(each === tab));
    byId("panel").setAttribute("aria-labelledby", `tab-${tab}`);
    panel = !name || !caller ? null : tab === "changes" ? changes(name, caller) : timeline(name);
    fill(byId("panel"), panel?.element);
    drawChosen();
    if (hadFocus)
        focusPanel();
}

function focusPanel() {
    showPane("detail");
    /** @type {HTMLElement | null} */ (byId("panel").querySelector(".scroller"))?.focus();
}

/** @param {string} wanted */
function showTab(wanted) {
    if (wanted !== tab) {
        tab = wanted;
        openPanel();
    }
    showPane("detail");
}

/** @param {string} verb @param {string} done @param {string} consequence */
async function endChosen(verb, done, consequence) {
    const name = list.chosen?.sandbox.name;

    if (name && await confirm(`${verb} ${name}?`, [h("p", consequence)], verb))
        post(about(name, verb.toLowerCase())).then(() => toast(`${done} ${name}.`), complain);
}

function kill() {
    if (list.chosen && isUp(list.chosen.sandbox))
        endChosen("Kill", "Killed",
            "Every process and connection ends at once. Its changes and its log are kept.");
}

function discard() {
    endChosen("Discard", "Discarded",
        "It ends, and all that has not been applied is lost. This cannot be undone.");
}

/** @param {string | null} theme null follows the system */
function setTheme(theme) {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";

    document.documentElement.dataset.theme = theme ?? system;
    if (theme && theme !== system)
        localStorage.setItem(THEME, theme);
    else
        localStorage.removeItem(THEME);
}

function switchTheme() {
    setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
}

/** @param {string} pane @param {string} id */
function goTo(pane, id) {
    showPane(pane);
    byId(id).focus();
}

/** @type {[key: string, meaning: string, act: () => unknown][]} */
const shortcuts = [
    ["j", "the next sandbox", () => list.move(1)],
    ["k", "the previous sandbox", () => list.move(-1)],
    ["/", "filter the list", () => goTo("list", "filter")],
    ["Escape", "back to the list", () => goTo("list", "list")],
    ["t", "the timeline", () => { showTab("timeline"); focusPanel(); }],
    ["c", "the changes", () => { showTab("changes"); focusPanel(); }],
    ["r", "read the changes again", () => panel?.reload?.()],
    ["A", "apply the changes shown…", () => panel?.apply?.()],
    ["D", "discard the sandbox…", discard],
    ["K", "kill the sandbox…", kill],
    ["a", "go to the next approval", () => { showPane("queue"); focusApproval(); }],
    ["y", "approve that one, once", () => answerFocused("once")],
    ["n", "deny it", () => answerFocused(null)],
    ["m", "light or dark", switchTheme],
    ["?", "this list", showHelp],
];

function showHelp() {
    confirm("Keys", [h("dl.keys",
        ...shortcuts.flatMap(([key, meaning]) => [h("dt", h("kbd", key)), h("dd", meaning)]))]);
}

/** @param {KeyboardEvent} event */
function takeKey(event) {
    const { key, target } = event;
    const typing = target instanceof HTMLInputElement && target.type !== "checkbox";
    const act = shortcuts.find(([each]) => each === key)?.[2];

    if (!act || !caller || event.ctrlKey || event.metaKey || event.altKey
        || (typing && key !== "Escape") || (event.repeat && !"jk".includes(key))
        || document.querySelector("dialog[open]"))
        return;
    event.preventDefault();
    act();
}

/** @param {Sandbox[]} sandboxes @param {Caller} who */
function draw(sandboxes, who) {
    const running = sandboxes.filter(({ state }) => state === "running").length;
    const memory = sandboxes.reduce((sum, { use }) => sum + (use?.memory ?? 0), 0);
    const waiting = updateQueue(sandboxes, who);

    list.update(sandboxes);
    drawChosen();
    write(byId("totals"), `${running} of ${sandboxes.length} running · ${size(memory)}`);
    for (const id of ["waiting", "waiting-too"])
        write(byId(id), waiting ? String(waiting) : "");
    document.title = waiting ? `(${waiting}) berm` : "berm";
    if (!document.hidden)
        panel?.refresh();
}

/** @param {string} text @param {boolean} live */
function showLink(text, live) {
    write(byId("link"), text);
    document.body.classList.toggle("stale", !live);
}

/** @param {string} why */
function askForKey(why) {
    setKey(null);
    caller = null;
    showLink("", true);
    write(byId("totals"), "");
    write(byId("refusal"), why);
    byId("app").hidden = byId("leave").hidden = true;
    byId("entry").hidden = false;
    byId("key").focus();
}

async function poll() {
    const started = Date.now();

    try {
        /** @type {Caller} */
        const who = caller ?? await get("caller");
        if (!caller) {
            caller = who;
            byId("app").hidden = false;
            byId("leave").hidden = who.local;
            byId("list").focus();
        }
        draw(await get("sandboxes"), who);
        showLink(who.local || !who.label ? "live" : `live, as ${who.label}`, true);
    } catch (error) {
        const { status, message } = asRefusal(error);

        if (status === 401)
            return askForKey("The server does not know that key. `berm ui` prints a new address at each start.");
        showLink(`${message}; trying again`, false);
    }
    setTimeout(poll, Math.max(document.hidden ? PERIOD_HIDDEN : PERIOD,
        Math.min(REST * (Date.now() - started), REST_MAX)));
}

/** A new page forgets all that the last key was shown.
 * @param {string | null} key */
function startOver(key) {
    setKey(key);
    location.reload();
}

/** It leaves the address at once, and so stays out of bookmarks and of what is copied. */
function takeToken() {
    const token = new URLSearchParams(location.hash.slice(1)).get("token");

    history.replaceState(null, "", "/");
    if (token)
        setKey(token);
    return token;
}

const clicks = {
    theme: switchTheme, help: showHelp, leave: () => startOver(null), kill, discard,
    "tab-timeline": () => showTab("timeline"), "tab-changes": () => showTab("changes"),
    "show-list": () => showPane("list"), "show-detail": () => showPane("detail"),
    "show-queue": () => showPane("queue"),
};
for (const [id, act] of Object.entries(clicks))
    byId(id).addEventListener("click", act);
byId("tabs").addEventListener("keydown", ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") {
        showTab(TABS[1 - TABS.indexOf(tab)]);
        byId(`tab-${tab}`).focus();
    }
});
byId("entry").addEventListener("submit", (event) => {
    event.preventDefault();
    startOver(/** @type {HTMLInputElement} */ (byId("key")).value.trim());
});
addEventListener("keydown", takeKey);
addEventListener("hashchange", () => takeToken() && location.reload());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => setTheme(null));

setTheme(localStorage.getItem(THEME));
takeToken();
if (hasKey())
    poll();
else
    askForKey("");
