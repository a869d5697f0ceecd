// Bundles each file in src/cli/programs on its own, so that one program loads nothing of the others.
import { mkdirSync, readdirSync, renameSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { noticeFiles } from "./notices.mjs";

const root = fileURLToPath(new URL("..", import.meta.url));

// Node.js keeps a program's whole text in memory. These have large libraries and are seldom needed, so they are loaded
// on demand: for a SOCKS proxy, for the local driver's --secure-metrics-server, and for `zea check` and its like.
const APART = ["src/kube/socks.ts", "src/runtime/self-signed.ts", "src/cli/commands.ts"];
const apart = {
  name: "apart",
  setup({ onResolve }) {
    for (const name of APART.map((file) => basename(file, ".ts"))) {
      onResolve({ filter: new RegExp(`/${name}\\.ts$`) }, ({ kind }) =>
        kind === "dynamic-import" ? { path: `./${name}.js`, external: true } : undefined,
      );
    }
  },
};

// An `import` of one of Node.js's own modules reads all of its exports, and so loads what those would load on first
// use: for `node:http`, the whole of fetch and WebSocket.
const required = {
  name: "required",
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^[\w:/]+$/ }, ({ path, kind }) =>
      kind === "import-statement" && isBuiltin(path) ? { path, namespace: "builtin" } : undefined,
    );
    onLoad({ filter: /./, namespace: "builtin" }, ({ path }) => ({ contents: `module.exports = require("${path}");` }));
  },
};

// The image has no use for the sandbox, which downloads programs and runs them, or for the console.
const leftOut = process.argv.includes("--without-sandbox") ? ["sandbox.ts", "ui.ts"] : [];
const programs = readdirSync(`${root}src/cli/programs`)
  .filter((file) => !leftOut.includes(file))
  .map((file) => `src/cli/programs/${file}`);
const { outputFiles, metafile } = await build({
  absWorkingDir: root,
  entryPoints: [...programs, ...APART],
  entryNames: "[name]",
  plugins: [apart, required],
  outdir: "dist",
  bundle: true,
  platform: "node",
  target: "node20",
  format: "esm",
  minifyWhitespace: true,
  minifySyntax: true,
  write: false,
  metafile: true,
  // Bundled CommonJS packages still call require() for Node's own modules.
  banner: {
    js: 'import { createRequire as __createRequire } from "node:module"; const require = __createRequire(import.meta.url);',
  },
});

// What `zea ui` hands to the browser.
if (!leftOut.includes("ui.ts")) {
  const page = await build({
    absWorkingDir: root,
    entryPoints: [{ in: "src/console/page/main.tsx", out: "ui-page" }],
    outdir: "dist",
    bundle: true,
    format: "esm",
    target: "es2022",
    loader: { ".woff2": "dataurl" },
    minify: true,
    write: false,
    metafile: true,
  });
  outputFiles.push(...page.outputFiles);
  Object.assign(metafile.outputs, page.metafile.outputs);
  Object.assign(metafile.inputs, page.metafile.inputs);
}

mkdirSync(`${root}dist`, { recursive: true });
for (const { path, contents } of outputFiles) {
  // Renamed into place, so that a program starting meanwhile never reads half a file.
  writeFileSync(`${path}.${process.pid}`, contents, { mode: 0o755 });
  renameSync(`${path}.${process.pid}`, path);
}
for (const [name, text] of Object.entries(noticeFiles(root, metafile))) writeFileSync(`${root}dist/${name}`, text);
