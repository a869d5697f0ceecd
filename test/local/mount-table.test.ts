import fc from "fast-check";
import { expect, test } from "vitest";
import { parseMountTable } from "../../src/local/mount-table.ts";

const escaped = (text) => text.replace(/[ \t\n\\]/g, (c) => `\\${c.charCodeAt(0).toString(8).padStart(3, "0")}`);

test("any path and source survive the kernel's escapes, whatever the optional fields", () => {
  const name = fc.string({ unit: fc.constantFrom(" ", "\t", "\n", "\r", "\\", "040", "-", "é", "a", "/", " - ") });
  const optional = fc.subarray(["shared:4", "master:1", "unbindable"]);
  const property = fc.property(name, name, optional, (path, source, tags) => {
    const line = [
      "7",
      "1",
      "253:2",
      escaped(`/${source}`),
      escaped(`/${path}`),
      "rw,relatime",
      ...tags,
      "-",
      "xfs",
      escaped(source),
      "rw",
    ];
    expect(parseMountTable(`${line.join(" ")}\n`)).toEqual([
      { device: "253:2", root: `/${source}`, path: `/${path}`, type: "xfs", source, readOnly: false, frozen: false },
    ]);
  });
  fc.assert(property, { seed: 1 });
});

test.each([
  ["ro,relatime", "rw", true, false],
  ["rw", "rw,errors=remount-ro", false, false],
  ["rw", "ro,errors=remount-ro", false, true],
  ["rw", "rw,emergency_ro", false, true],
])("a mount with %s of a file system with %s: read-only %s, frozen %s", (own, shared, readOnly, frozen) => {
  expect(parseMountTable(`7 1 7:0 / /a ${own} - ext4 /dev/loop0 ${shared}`)).toMatchObject([{ readOnly, frozen }]);
});

test("a line that is cut short is an error, not an absent mount", () => {
  expect(() => parseMountTable("7 1 7:0 / /a rw")).toThrow("mount table");
});
