// Preloaded into each program. On SIGUSR2 it collects garbage and writes down what the process still holds.
const { fstatSync, readdirSync, writeFileSync } = require("node:fs");

function isSocket(descriptor) {
  try {
    return fstatSync(Number(descriptor)).isSocket();
  } catch {
    // The one through which the folder was read.
    return false;
  }
}

process.on("SIGUSR2", () => {
  require("node:v8").setFlagsFromString("--expose-gc");
  require("node:vm").runInNewContext("gc")();
  const { heapUsed, external, rss } = process.memoryUsage();
  const descriptors = readdirSync("/dev/fd");
  const usage = {
    heapMib: (heapUsed + external) / 2 ** 20,
    residentMib: rss / 2 ** 20,
    descriptors: descriptors.length,
    sockets: descriptors.filter(isSocket).length,
    timers: process.getActiveResourcesInfo().filter((kind) => kind === "Timeout").length,
  };
  writeFileSync(`usage-${process.pid}.json`, JSON.stringify(usage));
});
