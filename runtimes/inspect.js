// Its value turns the arguments of console.log into text, in the same way on every engine.
(() => {
    "use strict";

    const DEPTH_MAX = 6;

    /** @param {string | symbol} key */
    function showKey(key) {
        if (typeof key === "symbol")
            return `[${key.toString()}]`;
        return /^[A-Za-z_$][\w$]*$/.test(key) ? key : JSON.stringify(key);
    }

    /**
     * @param {object} object
     * @param {(value: unknown) => string} inner
     */
    function showProperties(object, inner) {
        return Reflect.ownKeys(object).flatMap(key => {
            const property = Object.getOwnPropertyDescriptor(object, key);

            if (!property?.enumerable)
                return [];
            return `${showKey(key)}: ${"value" in property ? inner(property.value) : "[Getter]"}`;
        });
    }

    /**
     * @param {any} object
     * @param {(value: unknown) => string} inner
     */
    function showObject(object, inner) {
        const kind = Object.getPrototypeOf(object)?.constructor?.name;
        const label = !kind || kind === "Object" || kind === "Array" ? "" : `${kind} `;
        const isList = Array.isArray(object) || (ArrayBuffer.isView(object) && "length" in object);
        const items = isList || object instanceof Set ? Array.from(object, inner)
            : object instanceof Map ? Array.from(object, pair => pair.map(inner).join(" => "))
            : showProperties(object, inner);
        const content = items.length > 0 ? ` ${items.join(", ")} ` : "";

        return isList ? `${label}[${content}]` : `${label}{${content}}`;
    }

    /**
     * @param {any} value
     * @param {unknown[]} parents
     * @returns {string}
     */
    function show(value, parents) {
        if (typeof value === "string")
            return parents.length > 0 ? JSON.stringify(value) : value;
        if (typeof value === "bigint")
            return `${value}n`;
        if (typeof value === "function")
            return `[Function: ${value.name || "anonymous"}]`;
        if (typeof value !== "object" || value === null)
            return Object.is(value, -0) ? "-0" : String(value);
        if (value instanceof Error || value instanceof RegExp)
            return String(value);
        if (value instanceof Date)
            return value.toJSON() ?? "Invalid Date";
        if (parents.includes(value))
            return "[Circular]";
        if (parents.length === DEPTH_MAX)
            return Array.isArray(value) ? "[Array]" : "[Object]";
        return showObject(value, item => show(item, [...parents, value]));
    }

    /**
     * @param {string} letter
     * @param {any} value
     */
    function convert(letter, value) {
        if (letter === "c")
            return "";
        if (letter === "j")
            return String(JSON.stringify(value));
        if (!"dif".includes(letter) || typeof value === "bigint")
            return show(value, []);
        return String(letter === "i" ? Math.trunc(value) : Number(value));
    }

    /** @type {Format} */
    const format = ([...values]) => {
        const words = [];

        if (typeof values[0] === "string" && values.length > 1) {
            words.push(String(values.shift()).replace(/%([%cdfijoOs])/g, (all, letter) =>
                letter === "%" ? "%" : values.length > 0 ? convert(letter, values.shift()) : all));
        }
        return words.concat(values.map(value => show(value, []))).join(" ");
    };
    return format;
})();
