// Requests. The key travels only in a header, so no other page can make the browser send it.

const STORED = "berm-key";
const READ_PATIENCE = 120_000;

export class Refusal extends Error {
    /** @param {number} status 0 if no answer came @param {string} message
     * @param {string[]} [conflicts] */
    constructor(status, message, conflicts = []) {
        super(message);
        this.status = status;
        this.conflicts = conflicts;
    }
}

/** @param {unknown} error */
export function asRefusal(error) {
    return error instanceof Refusal ? error : new Refusal(0, String(error));
}

export function hasKey() {
    return sessionStorage.getItem(STORED) !== null;
}

/** @param {string | null} key */
export function setKey(key) {
    if (key === null)
        sessionStorage.removeItem(STORED);
    else
        sessionStorage.setItem(STORED, key);
}

/** @param {string} path @param {RequestInit} options @returns {Promise<any>} */
async function request(path, options) {
    const key = sessionStorage.getItem(STORED) ?? "";

    if (!/^[!-~]+$/.test(key))
        throw new Refusal(401, "that is no key");
    const headers = { "X-API-Key": key, "Content-Type": "application/json" };
    const response = await fetch(`/berm/v1/${path}`, { ...options, headers, credentials: "omit" })
        .catch(() => { throw new Refusal(0, "the server does not answer"); });
    if (response.ok)
        return response.status === 204 ? null : response.json();
    const body = await response.json().catch(() => ({}));
    throw new Refusal(response.status, body.message ?? response.statusText, body.conflicts);
}

/** @param {string} path */
export function get(path) {
    const abandon = new AbortController();
    const timer = setTimeout(() => abandon.abort(), READ_PATIENCE);

    return request(path, { signal: abandon.signal }).finally(() => clearTimeout(timer));
}

/** @param {string} path */
export function post(path, body = {}) {
    return request(path, { method: "POST", body: JSON.stringify(body) });
}

/** @param {string} name @param {string} rest */
export function about(name, rest) {
    return `sandboxes/${encodeURIComponent(name)}/${rest}`;
}
