// npm runs this before it packs Zea, which includes installing it from a git URL.
import { existsSync, mkdirSync, realpathSync, unlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

await import("./setup.mjs");
await import("./build.mjs");

// `npm install --global git+URL` passes --global on to the install that prepares its temporary clone. That one links
// the clone in the package's place, so the package is unpacked into a folder that npm is about to delete. npm runs this
// script once more when that inner install is over, and the link can then be taken back.
const root = realpathSync(fileURLToPath(new URL("..", import.meta.url)));
const { npm_config_global_prefix: prefix, _PACOTE_NO_PREPARE_: isInner } = process.env;
if (prefix && !isInner && /[/\\]git-clone[^/\\]*$/.test(root)) {
  const place = join(prefix, "lib/node_modules/zea");
  if (existsSync(place) && realpathSync(place) === root) {
    unlinkSync(place);
    mkdirSync(place);
  }
}
