// Serves the built page, and opens it in headless Chromium on SwiftShader.

import { readFile } from "node:fs/promises";
import { execFileSync } from "node:child_process";
import { createServer } from "node:http";
import { basename, extname, join } from "node:path";
import { chromium } from "playwright-core";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".wasm": "application/wasm" };
const QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"];
const WEBGPU = ["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"];

// `wrap` changes the descriptor that a device's method gets. The browser's own warnings about a worker's shaders would not reach
// the page's console.
const HOOKS = `function wrap(method, change, then = () => {}) {
    const own = GPUDevice.prototype[method];
    GPUDevice.prototype[method] = function (descriptor) {
      const made = own.call(this, change(descriptor));
      then(made);
      return made;
    };
  }
  wrap("createShaderModule", (module) => module, async (module) => {
    for (const { message } of (await module.getCompilationInfo()).messages) console.warn("shader:", module.label, message);
  })`;

// `prelude` runs in the page and in its worker, before their own code. `messages` gathers the console.
export async function open(test, prelude = "") {
  const server = createServer(async ({ url }, response) => {
    const name = basename(url) || "index.html";
    const body = await readFile(join(process.env.SITE, name)).catch(() => null);
    response.writeHead(body ? 200 : 404, { "content-type": TYPES[extname(name)] ?? "text/plain" });
    response.end(name === "worker.js" || name === "page.js" ? `${HOOKS};\n${prelude};\n${body}` : body);
  });
  await new Promise((listening) => server.listen(0, "127.0.0.1", listening));
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: [...QUIET, ...WEBGPU] });
  test.after(() => browser.close().then(() => server.close()));

  const page = await browser.newPage({ viewport: { width: 1100, height: 800 } });
  const messages = [];
  page.on("console", (message) => messages.push(message.text()));
  page.on("pageerror", (error) => messages.push(error.message));
  page.setDefaultTimeout(30 * 60_000);
  await page.goto(`http://127.0.0.1:${server.address().port}/`);

  // A section's status and failures, once the page is idle.
  const outcome = async (section) => {
    await page.waitForSelector("#results fieldset:not([disabled])");
    const status = await page.textContent(section === "#adapter" ? section : `${section} [role=status]`);
    return { status, failures: await page.locator(`${section} ul.failure li`).allTextContents() };
  };
  return { page, messages, outcome, adapter: (await outcome("#adapter")).status };
}
