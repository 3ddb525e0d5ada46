// Drives the console for test_console.py, which has made the sandboxes "work" and "asker".
const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const [executablePath, address] = process.argv.slice(2);
const args = ["--disable-gpu", "--disable-quic", "--no-first-run",
    "--disable-background-networking", "--disable-component-update", "--disable-sync"];

async function drive(page) {
    const { origin, hash } = new URL(address);
    const see = (selector) => page.locator(selector).first().waitFor();
    const press = async (...keys) => { for (const key of keys) await page.keyboard.press(key); };
    const problems = [];

    page.on("pageerror", (error) => problems.push(error));
    page.on("request", (sent) => sent.url().startsWith(origin) || problems.push(sent.url()));
    await page.goto(origin);
    await see("#key:focus");
    await page.keyboard.type(`${hash.split("=")[1]}\n`);
    await see("#name:text-is('asker')");
    await page.evaluate(() => sessionStorage.clear());
    await page.goto("about:blank");
    await page.goto(address);
    await see(".events li:has-text('touch second')");
    assert.equal(page.url(), `${origin}/`);
    await assert.rejects(page.evaluate(() => { document.body.innerHTML = "<p>"; }), /TrustedHTML/);

    // A key pressed again does not answer the next one, which stays where it was.
    const second = page.locator("article").nth(1);
    await see("article button[aria-disabled=false]");
    const place = await second.boundingBox();
    await press("a", "y");
    await see("#waiting:text-is('1')");
    await press("y");
    assert.deepEqual(await second.boundingBox(), place);
    await press("a", "n");
    await see(".events .tag:text-is('denied')");

    await press("K", "Enter", "K", "Tab", "Enter");
    await see("#toast :text('Killed asker')");
    await press("D", "Tab", "Enter");
    await see("#name:text-is('work')");
    await press("c");
    await see("td ins:text-is('<i>Grace')");
    await see(".row.added:has-text('<img src=x>‹U+001B›[2J‹U+202E›')");
    await see("summary b:text-is('<b>name')");
    assert.ok(await page.locator(".row").count() < 1000);
    await page.setViewportSize({ width: 380, height: 700 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 380);
    await page.setViewportSize({ width: 1280, height: 720 });
    await press("A");
    await page.locator("dialog .primary").press("Enter");
    await see("#toast :text('Applied')");

    // The server goes away, and comes back with a thousand sandboxes.
    await page.route("**/sandboxes", (route) => route.abort());
    await see("body.stale");
    await page.route("**/sandboxes", (route) => route.fulfill({
        json: Array.from({ length: 1000 }, (_, number) => ({
            name: `many-${number}`, state: "stopped", created: "2026-01-01T00:00:00Z", use: null,
            approvals: [],
        })),
    }));
    await see("#totals:has-text('of 1000')");
    await press("/");
    await page.keyboard.type("many-777");
    await see("#name:text-is('many-777')");
    assert.deepEqual(problems, []);
}

chromium.launch({ executablePath, args }).then(async (browser) => {
    try {
        await drive(await browser.newPage());
    } finally {
        await browser.close();
    }
});
