// The controls. Names from files and drivers are only ever shown as text.

const find = (selector) => document.querySelector(selector);
const element = (tag, ...children) => {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
};

globalThis.onPanic = console.error;
const worker = new Worker("worker.js", { type: "module" });
const stopped = new Promise((_, reject) => {
  worker.onmessage = ({ data }) => reject(new Error(`${data}. Reload the page to go on.`));
  worker.onerror = () => reject(new Error("The library did not load. Reload the page to try again."));
});

function request(...message) {
  const { port1, port2 } = new MessageChannel();
  const answer = new Promise((resolve, reject) => {
    port1.onmessage = ({ data }) => ("error" in data ? reject(new Error(data.error)) : resolve(data.value));
  });
  worker.postMessage(message, [port2]);
  return Promise.race([answer, stopped]).finally(() => port1.close());
}

// The adapter's name, once it has run a kernel.
let adapter;
// This machine's measurements, as a file, and the opened files that they are compared with.
let own = [];
let saved = [];

function enable(on) {
  for (const controls of document.querySelectorAll("fieldset")) {
    controls.disabled = !on || !(adapter || controls.closest("#results"));
  }
}

// Does one thing at a time, and shows in `status` what that returns or throws.
async function report(status, work) {
  enable(false);
  status.classList.remove("failure");
  try {
    status.textContent = await work(status);
  } catch (error) {
    status.textContent = error.message;
    status.classList.add("failure");
  }
  enable(true);
}

// Takes a step for each name, under a section's progress bar. A step returns its reason if it fails.
async function steps(section, names, step) {
  const [running, status, failures] = [".running", "[role=status]", "ul"].map((part) => find(`${section} ${part}`));
  const [progress, stop] = running.children;
  let [done, stopping] = [0, false];
  stop.onclick = () => (stopping = true);
  failures.replaceChildren();
  progress.max = names.length;
  running.hidden = false;
  try {
    for (; done < names.length && !stopping; done++) {
      progress.value = done;
      status.textContent = `${done + 1} of ${names.length}: ${names[done]}`;
      const reason = await step(done);
      if (reason) failures.append(element("li", `${names[done]}: ${reason}`));
    }
  } finally {
    running.hidden = true;
  }
  return done < names.length ? `Stopped after ${done} of ${names.length}. ` : "";
}

async function bytes(file) {
  if (file.size > 2 ** 29) throw new Error(`${file.name} is larger than the 512 MiB that this page takes.`);
  return new Uint8Array(await file.arrayBuffer());
}

function check(files) {
  return report(find("#verify [role=status]"), async () => {
    const builtIn = await request("startChecks");
    const step = async (number) => (files ? request("checkFile", await bytes(files[number])) : request("checkBuiltIn", number));
    return (await steps("#verify", files?.map((file) => file.name) ?? builtIn, step)) + (await request("summary"));
  });
}

function link(target, attribute, blob) {
  URL.revokeObjectURL(target[attribute]);
  target[attribute] = URL.createObjectURL(blob);
}

// Here and not in the worker, since the chart measures its text in the document.
async function compare(files) {
  const library = await import("./cubeops_web.js");
  await library.default();
  const comparison = library.Comparison.start();
  try {
    for (const file of files) comparison.add(file.name, await bytes(file));
    return JSON.parse(comparison.report());
  } finally {
    comparison.free();
  }
}

async function show(files) {
  const { table, chart } = await compare(files);
  const row = (tag) => (cells) => element("tr", ...cells.map((cell) => element(tag, cell)));
  find("#report table").replaceChildren(row("th")(table.header), ...table.body.map(row("td")));
  find("#report ul").replaceChildren(...table.notes.map((note) => element("li", note)));
  link(find("#report img"), "src", new Blob([chart], { type: "image/svg+xml" }));
  find("#report").hidden = false;
}

async function time(status) {
  const filters = find("#filters").value.match(/[^\s,]+/g) ?? [""];
  const all = await request("workloads");
  const idle = filters.find((filter) => !all.some((name) => name.includes(filter)));
  if (idle) throw new Error(`No workload's name holds ${idle}. They are: ${all.join(", ")}`);
  const names = all.filter((name) => filters.some((filter) => name.includes(filter)));
  status.textContent = "Measuring the floor…";
  await request("floor", adapter, find("#full-size").checked);
  const ending = await steps("#bench", names, async (number) => {
    const reason = await request("time", names[number]);
    if (await request("timed")) {
      own = [new File([await request("json")], "this browser.json")];
      link(find("#download"), "href", own[0]);
      find("#download").hidden = false;
      await show([...own, ...saved]);
    }
    return reason;
  });
  return `${ending}${await request("timed")} timed and checked, ${find("#bench ul").children.length} failed`;
}

async function connect() {
  const found = await navigator.gpu?.requestAdapter({ powerPreference: "high-performance" });
  if (!found) {
    const cause = isSecureContext
      ? "Try a current Chrome, Edge, Firefox or Safari, with hardware acceleration on."
      : "Browsers offer it only to pages from https: or localhost.";
    throw new Error(`WebGPU is missing here. ${cause} You can still open saved measurements below.`);
  }
  const { description, vendor, architecture } = found.info;
  const name = description || `${vendor} ${architecture}`.trim() || "An unnamed GPU";
  find("#adapter").textContent = `${name}: loading the library…`;
  const software = await request("connect");
  adapter = name;
  return software ? `${name}: a software adapter, so sizes are small and times are the CPU's` : name;
}

// Emptied, an input reports the same choice again.
const chosen = ({ target }) => {
  const files = [...target.files];
  target.value = "";
  return files;
};

find("#built-in").onclick = () => check();
find("#cases").onchange = (event) => check(chosen(event));
find("#time").onclick = () => report(find("#bench [role=status]"), time);
find("#saved").onchange = (event) => {
  const files = chosen(event);
  report(find("#results [role=status]"), async () => {
    await show([...own, ...files]);
    saved = files;
    return `Showing ${files.map((file) => file.name).join(", ")}`;
  });
};
report(find("#adapter"), connect);
