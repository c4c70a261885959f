// Runs the library, which would freeze the page while it compiles kernels and draws inputs.
// A request is a function's name and its arguments. It is answered on the port that came with it.

import init, { Bench, Verify, connect } from "./cubeops_web.js";

globalThis.onPanic = (message) => postMessage(message);

let loaded, checks, measurements;

const requests = {
  connect,
  startChecks() {
    checks?.free();
    checks = Verify.start();
    return checks.names();
  },
  checkBuiltIn: (number) => checks.built_in(number),
  checkFile: (bytes) => checks.file(bytes),
  summary: () => checks.summary(),
  workloads: () => Bench.names(),
  floor: (adapter, fullSize) => (measurements ??= Bench.start()).floor(adapter, fullSize),
  timed: () => measurements.timed,
  time: (name) => measurements.time(name),
  json: () => measurements.json(),
};

onmessage = async ({ data: [name, ...values], ports: [port] }) => {
  try {
    await (loaded ??= init());
    port.postMessage({ value: await requests[name](...values) });
  } catch (error) {
    port.postMessage({ error: error.message });
  }
};
