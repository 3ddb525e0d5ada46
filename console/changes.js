// Reviewing and applying. A diff is read only when the user asks, and an apply names that very one.

import { about, asRefusal, get, post } from "./api.js";
import { confirm, toast } from "./dialogs.js";
import { drawDiff, notices } from "./diff.js";
import { button, checkbox, count, enable, fill, h, write } from "./dom.js";

// Passing over a sandbox in the list is no review of it.
const DWELL = 150;

/** @param {number} files @param {number} commits @param {number} databases */
function extent(files, commits, databases) {
    return [files && count(files, "file"), commits && count(commits, "commit"),
        databases && count(databases, "database")].filter(Boolean).join(", ");
}

/** @param {Diff} diff */
function extentOf(diff) {
    return extent(diff.files.length, diff.commits.length, diff.databases.length);
}

/** Returns the flags that the user agreed to, or null.
 * @param {string} name @param {Diff} diff */
async function askToApply(name, diff) {
    const { files, commits, databases } = diff;
    const guarded = [
        ...files.filter((file) => file.protected).map((file) => file.path),
        ...commits.filter((commit) => commit.protected).map((commit) => commit.subject),
        ...databases.flatMap((database) => database.protected),
    ];
    const losses = databases.flatMap((database) => database.destructive);
    const cut = files.filter((file) => file.cut).length;
    const withGuarded = checkbox("Also apply what is protected, and may run on the host later");
    const withLosses = checkbox("Also merge drops, truncations and mass deletions");
    const filesOnly = checkbox("Leave the databases as they are");
    // A SQLite file that is deleted or replaced is destructive too, which only apply finds out.
    const mayLose = databases.length > 0 || files.some((file) => file.change !== "added");
    const agreed = await confirm(`Apply the changes of ${name}?`, [
        h("p",
            `${extentOf(diff)}. If the sandbox has changed since this diff, nothing is applied.`),
        cut > 0 && h("p.notice.warn", `${count(cut, "file")} could not be shown whole.`),
        guarded.length > 0 && withGuarded.element, notices(guarded, "warn"),
        mayLose && withLosses.element, notices(losses, "bad"),
        databases.length > 0 && filesOnly.element,
    ], "Apply", "primary");

    return agreed ? {
        protected: withGuarded.input.checked, destructive: withLosses.input.checked,
        databases: !filesOnly.input.checked, ignored: files.some((file) => file.ignored),
    } : null;
}

/** @param {Applied} report */
function tell({ applied, files, commits, databases, held_back, hidden }) {
    const held = held_back.length + hidden.length;

    toast((applied ? `Applied ${extent(files.length, commits, databases.length)}.` : "Nothing was applied.")
        + (held ? ` Held back ${count(held, "protected file")}.` : ""));
}

/** @param {string} name @param {Caller} caller @returns {Panel & {reload(): void, apply(): void}} */
export function changes(name, caller) {
    const status = h("span.status", "Reading…");
    const problem = h("div");
    const body = h("div");
    const scroller = h("div.scroller.changes", problem, body);
    const ignored = checkbox("Ignored files", reload);
    const applyButton = button("Apply…", apply, "primary");
    const element = h("div.panel", h("div.tools", ignored.element, status, button("Reload", reload),
        caller.may_apply && applyButton), scroller);
    /** The one on the screen, while it can be applied.
     * @type {Diff | null} */
    let ready = null;
    let turn = 0;

    /** @param {Diff | null} diff */
    function setReady(diff) {
        ready = diff;
        enable(applyButton, diff !== null);
    }

    /** @param {unknown} error */
    function showProblem(error) {
        const { message, conflicts } = asRefusal(error);

        fill(problem, h("div.card.problem", h("h3", h("b", message)), notices(conflicts, "bad")));
        scroller.scrollTop = 0;
    }

    async function reload() {
        const mine = ++turn;

        setReady(null);
        write(status, "Reading…");
        try {
            /** @type {Diff} */
            const diff = await get(about(name, `diff?ignored=${ignored.input.checked}`));
            if (mine !== turn)
                return;
            fill(problem);
            fill(body, ...drawDiff(diff), !extentOf(diff) && h("div.empty", h("strong",
                "No changes"),
                "Nothing in its workspace or its databases waits for review."));
            write(status, [extentOf(diff),
                diff.ignored_left_out && `${diff.ignored_left_out} ignored`,
                `as of ${new Date().toLocaleTimeString("en-GB")}`].filter(Boolean).join(" · "));
            setReady(extentOf(diff) ? diff : null);
        } catch (error) {
            if (mine !== turn)
                return;
            write(status, "");
            fill(body);
            showProblem(error);
        }
    }

    async function apply() {
        const diff = ready;
        const flags = diff && caller.may_apply && await askToApply(name, diff);

        if (!diff || !flags)
            return;
        setReady(null);
        try {
            tell(await post(about(name, "apply"), { review: diff.review, ...flags }));
            await reload();
        } catch (error) {
            showProblem(error);
            if (!element.isConnected)
                toast(`${name}: ${asRefusal(error).message}`, "bad");
            setReady(diff);
        }
    }

    problem.setAttribute("role", "alert");
    scroller.tabIndex = 0;
    setReady(null);
    setTimeout(() => element.isConnected && reload(), DWELL);
    return { element, refresh() {}, reload, apply };
}
