// Drawing a diff: files, commits and rows. However large it is, only a part is drawn at first.

import { count, fill, h, inSteps, oneLine, tag } from "./dom.js";

const FILES_STEP = 100;
const FINDINGS_SHOWN = 20;
const LINES_STEP = 400;
const LINES_OPEN = 1500; // once so many are drawn, further files start closed
const LINE_STEP = 4000; // characters

/** @typedef {{kind: string, text: string, before?: number, after?: number}} Line */

/** @param {string} patch */
function parse(patch) {
    /** @type {Line[]} */
    const lines = [];
    let [before, after, inHunk] = [0, 0, false];

    for (const text of patch.replace(/\n$/, "").split("\n")) {
        const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);

        inHunk = Boolean(hunk) || (inHunk && /^[-+ \\]/.test(text));
        if (hunk) {
            [before, after] = [Number(hunk[1]), Number(hunk[2])];
            lines.push({ kind: "hunk", text });
        } else if (inHunk && text[0] !== "\\") {
            lines.push({
                kind: text[0] === "+" ? "added" : text[0] === "-" ? "removed" : "", text,
                before: text[0] === "+" ? undefined : before++,
                after: text[0] === "-" ? undefined : after++,
            });
        } else if (text && !/^(diff --git|index|---|\+\+\+|new file mode 100644)( |$)/.test(text)) {
            lines.push({ kind: "remark", text });
        }
    }
    return lines;
}

/** @param {Line} line */
function drawLine({ kind, text, before, after }) {
    // A return that ends its line hides nothing, and Windows files have one on each.
    const pieces = text.replace(/\r$/, "").match(new RegExp(`.{1,${LINE_STEP}}`, "gsu")) ?? [];
    const code = pieces.length > 1
        ? inSteps(h("code"), pieces, 1, "piece", (piece) => h("span", piece)) : h("code",
            pieces[0]);

    return h(`div.row.${kind}`, h("i", String(before ?? "")), h("i", String(after ?? "")), code);
}

/** @param {FileChange} file @param {{lines: number}} drawn */
function drawFile(file, drawn) {
    const details = document.createElement("details");
    const name = (file.from ? `${oneLine(file.from)} → ` : "") + oneLine(file.path);

    function drawBody() {
        if (details.childElementCount > 1)
            return;
        const lines = parse(file.patch);
        drawn.lines += Math.min(lines.length, LINES_STEP);
        details.append(...file.findings.slice(0, FINDINGS_SHOWN).map((found) => h("p.notice.warn",
            oneLine(`Line ${found.line}, ${found.severity}: ${found.reason} [${found.rule}]`))));
        details.append(inSteps(h("div.patch"), lines, LINES_STEP, "line", drawLine));
        if (file.cut)
            details.append(h("p.notice.warn",
                "The rest is too large to show. `berm diff` has it."));
    }
    fill(details, h("summary", h(`span.change.${file.change}`, file.change), h("b", name),
        file.protected && tag("protected", "warn"), file.ignored && tag("ignored"),
        file.install_script && tag("install script", "warn"), file.cut && tag("cut short", "warn"),
        file.findings.length > 0 && tag("scan findings", "warn"),
        file.added > 0 && h("ins", `+${file.added}`),
        file.removed > 0 && h("del", `−${file.removed}`)));
    details.className = "card file";
    details.addEventListener("toggle", drawBody);
    if (drawn.lines < LINES_OPEN) {
        details.open = true;
        drawBody();
    }
    return details;
}

/** @param {string | null | undefined} value */
function drawValue(value) {
    return typeof value === "string" ? oneLine(value) : h("em", "NULL");
}

/** @param {TableChange} change */
function drawTable({ table, inserted, updated, deleted, destructive, samples }) {
    const columns = [...new Set(samples.flatMap((row) => Object.keys({ ...row.before,
        ...row.after })))];
    const counts = Object.entries({ inserted, updated, deleted }).filter(([, rows]) => rows > 0);
    const unseen = inserted + updated + deleted - samples.length;
    const rows = samples.map(({ change, columns: changed, before, after }) =>
        h(`tr.${change}`, h("th", change), ...columns.map((name) => changed.includes(name)
            ? h("td", h("del", drawValue(before?.[name])), " ", h("ins", drawValue(after?.[name])))
            : h("td", name in (after ?? before ?? {}) && drawValue((after ?? before)?.[name])))));

    return h("section",
        h("h4", h("b", oneLine(table)), destructive && tag("destructive", "bad"),
            counts.map(([what, rows]) => `${count(rows, "row")} ${what}`).join(", "),
            unseen > 0 && ` (${unseen.toLocaleString("en")} not shown)`),
        rows.length > 0 && h("div.wide", h("table",
            h("tr", h("th"), ...columns.map((name) => h("th", oneLine(name)))), ...rows)));
}

/** @param {string[]} lines @param {string} tone */
export function notices(lines, tone, prefix = "") {
    return inSteps(h("div"), lines, 10, "line", (line) => h(`p.notice.${tone}`,
        prefix + oneLine(line)));
}

/** @param {DatabaseChange} database */
function drawDatabase(database) {
    return h("div.card",
        h("h3", h("span.change", database.engine), h("b", oneLine(database.name)),
            database.source !== database.name && database.source && oneLine(database.source)),
        notices(database.refused, "bad", "Cannot be merged: "),
        notices(database.destructive, "bad", "Destructive: "), notices(database.notes, ""),
        inSteps(h("div"), database.schema, FILES_STEP, "change", (step) => h("section",
            h("h4", h("b", oneLine(step.change)), step.destructive && tag("destructive", "bad"),
                step.protected && tag("protected", "warn")), step.sql && h("pre", step.sql))),
        inSteps(h("div"), database.tables, FILES_STEP, "table", drawTable));
}

/** @param {Commit} commit @param {Set<string>} shown */
function drawCommit(commit, shown) {
    return h("div.card",
        h("h3", h("span.change", commit.id.slice(0, 8)), h("b", oneLine(commit.subject)),
            commit.protected && tag("protected", "warn"), oneLine(commit.author)),
        notices(commit.paths.filter((path) => !shown.has(path)), "warn",
            "It also touches a file that has no change below: "));
}

/** What needs the most care comes first.
 * @param {Diff} diff */
export function drawDiff(diff) {
    const drawn = { lines: 0 };
    const paths = new Set(diff.files.flatMap((file) => [file.path, file.from ?? file.path]));
    /** @param {FileChange} file */
    const risk = (file) => Number(file.protected || file.install_script || file.findings.length > 0);

    return [
        notices(diff.notes, "warn"),
        notices(diff.home.map(({ path, change }) => `${change} ~/${path}`), "warn",
            "In its home: "),
        inSteps(h("div"), diff.databases, FILES_STEP, "database", drawDatabase),
        inSteps(h("div"), diff.commits, FILES_STEP, "commit", (commit) => drawCommit(commit,
            paths)),
        inSteps(h("div"), [...diff.files].sort((a, b) => risk(b) - risk(a)), FILES_STEP, "file",
            (file) => drawFile(file, drawn)),
    ];
}
