// Installs the dependencies if they are missing or out of date, so that `npm start` and `npm test` work on a fresh
// clone. It can therefore import nothing but Node's own modules.
import { spawnSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const root = fileURLToPath(new URL("..", import.meta.url));
const read = (file) => JSON.parse(readFileSync(root + file, "utf8"));

function fail(message) {
  console.error(message);
  process.exit(1);
}

const oldest = read("package.json").engines.node.replace(">=", "");
if (process.versions.node.localeCompare(oldest, "en", { numeric: true }) < 0) {
  fail(`Zea needs Node.js ${oldest} or later, and this is ${process.versions.node}.`);
}

// npm writes this record last, so an interrupted installation has none.
const record = "node_modules/.package-lock.json";
const installed = existsSync(root + record) ? read(record).packages : {};
const isCurrent = Object.entries(read("package-lock.json").packages).every(
  ([path, { version, optional }]) => path === "" || optional || installed[path]?.version === version,
);

if (!isCurrent) {
  console.error("Installing dependencies");
  // Without --include, NODE_ENV=production would install nothing: everything is bundled, so all are devDependencies.
  const args = ["ci", "--include=dev", "--no-audit", "--no-fund"];
  // As part of `prepare`, this must neither run itself again nor inherit the flags of the npm that is running it.
  args.push("--ignore-scripts", "--global=false", "--dry-run=false", `--prefix=${root}`);
  if (spawnSync("npm", args, { cwd: root, stdio: ["ignore", 2, 2] }).status !== 0) {
    fail("`npm ci` failed. Mend what it reports above, and try again.");
  }
}
