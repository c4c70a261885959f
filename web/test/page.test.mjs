// Uses the page as a visitor would. CASES names folders of case files, and SCREENSHOT a file to save a picture in.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { open } from "./browser.mjs";

// SwiftShader then gets a GPU's plans. Each shader is also compiled with all its tensors writable, as CubeCL binds them outside a
// browser, where DirectX too needs barriers in uniform control flow.
const AS_HARDWARE = String.raw`Object.defineProperty(GPUAdapterInfo.prototype, "isFallbackAdapter", { value: false });
  const create = GPUDevice.prototype.createShaderModule;
  GPUDevice.prototype.createShaderModule = function (module) {
    const code = module.code.replace(/storage, read>(?=[^]*var<storage)/g, "storage, read_write>");
    if (module.label.includes("sort") && code === module.code) console.error("no input was made writable");
    this.pushErrorScope("validation");
    create.call(this, { ...module, code });
    this.popErrorScope();
    return create.call(this, module);
  }`;
const folders = process.env.CASES?.split(" ").filter(Boolean) ?? [];
const cases = folders.flatMap((folder) =>
  readdirSync(folder, { recursive: true })
    .filter((name) => name.endsWith(".safetensors"))
    .map((name) => join(folder, name)),
);

async function passes(t, { outcome, messages }) {
  const { status, failures } = await outcome("#verify");
  t.diagnostic(status);
  assert.deepEqual([...failures, ...messages], []);
  assert.match(status, /^[1-9]\d* passed, 0 failed/);
}

test("the built-in set passes", async (t) => {
  const browser = await open(t, AS_HARDWARE);
  assert.match(browser.adapter, /swiftshader$/i);
  await browser.page.click("#built-in");
  await passes(t, browser);
});

if (cases.length > 0) {
  test("the case files pass", async (t) => {
    const browser = await open(t, AS_HARDWARE);
    await browser.page.setInputFiles("#cases", cases);
    await passes(t, browser);
  });
}

test("measurements download, and open beside another machine's", async (t) => {
  const { page, outcome, messages, adapter } = await open(t);
  assert.match(adapter, /a software adapter/);
  for (const filters of ["binary/add, permute/2d-f", "sort/rows-32 reduce/all call/bare"]) {
    await page.fill("#filters", filters);
    await page.click("#time");
    assert.deepEqual(await outcome("#bench"), { status: "3 timed and checked, 0 failed", failures: [] });
  }
  const [download] = await Promise.all([page.waitForEvent("download"), page.click("#download")]);
  const rows = JSON.parse(readFileSync(await download.path(), "utf8"));
  assert.equal(rows.length, 6);
  assert.ok(rows[0].micros > 0 && rows[0].floor_micros > 0 && rows[0].shrunk);

  const file = (name, text) => ({ name, mimeType: "application/json", buffer: Buffer.from(text) });
  const other = rows.map((row) => ({ ...row, adapter: "<b>Abacus</b>", micros: 2 * row.micros }));
  await page.setInputFiles("#saved", file("other.json", "\ufeff" + JSON.stringify(other)));
  assert.equal((await outcome("#results")).status, "Showing other.json");
  assert.equal(await page.textContent("th:nth-child(5)"), "<b>Abacus</b>, webgpu (other) µs");
  assert.equal(await page.textContent("tr:nth-child(2) td:last-child"), "2.00");
  await page.locator("#report img").evaluate((chart) => chart.decode());
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT, fullPage: true });

  await page.setInputFiles("#saved", file("notes.json", "{"));
  assert.match((await outcome("#results")).status, /^cannot read notes.json/);
  assert.deepEqual(messages, []);
});

// A case that a read of zeros would pass.
function sortOfZeros() {
  const tensor = (start) => ({ dtype: "U32", shape: [4], data_offsets: [start, start + 16] });
  const header = Buffer.from(JSON.stringify({ __metadata__: { op: '{"op": "sort"}' }, x: tensor(0), "expect.values": tensor(16) }));
  const length = Buffer.alloc(8);
  length.writeUInt32LE(header.length);
  return { name: "zeros.safetensors", mimeType: "application/octet-stream", buffer: Buffer.concat([length, header, Buffer.alloc(32)]) };
}

// Each spoils the launches of the first sorting kernel.
const BREAKAGES = {
  shader: `wrap("createShaderModule", (module) => (module.label.includes("sort") ? { code: "broken" } : module))`,
  binding: `let sorts = false;
    wrap("createShaderModule", (module) => ((sorts = module.label.includes("sort")), module));
    wrap("createBindGroup", (group) => (sorts ? { ...group, entries: [] } : group))`,
};
for (const [part, prelude] of Object.entries(BREAKAGES)) {
  test(`a ${part} that the browser refuses is an error, and later work goes on`, async (t) => {
    const { page, outcome, messages } = await open(t, prelude);
    await page.setInputFiles("#cases", sortOfZeros());
    assert.match((await outcome("#verify")).failures[0], /the browser refused a launch/);
    await page.fill("#filters", "sort/rows-32 call/tiny");
    await page.click("#time");
    const { status, failures } = await outcome("#bench");
    assert.equal(status, "1 timed and checked, 1 failed");
    assert.match(failures[0], /the browser refused a launch/);
    assert.equal(messages.join().includes("shader:"), part === "shader");
  });
}

test("an adapter without timestamps is refused by name", async (t) => {
  const hide = `Object.defineProperty(GPUAdapter.prototype, "features", { value: new Set() })`;
  assert.match((await open(t, hide)).adapter, /lacks the feature `timestamp-query`/);
});

test("without WebGPU the page says so, and still opens files", async (t) => {
  const { page, adapter, messages } = await open(t, "delete globalThis.Navigator?.prototype.gpu");
  assert.match(adapter, /^WebGPU is missing/);
  assert.ok(await page.isDisabled("#built-in"));
  assert.ok(await page.isEnabled("#saved"));
  assert.deepEqual(messages, []);
});
