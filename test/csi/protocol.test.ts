import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { ScalarType } from "@bufbuild/protobuf";
import { nestedTypes } from "@bufbuild/protobuf/reflect";
import { expect, test } from "vitest";
import { file_csi_csi as file } from "../../src/csi/csi.generated.ts";
import { hasShared, sharedPath } from "../support/shared.ts";

test("the generated code is that of the .proto files", () => {
  expect(execFileSync(process.execPath, ["scripts/generate-protos.mjs", "--check"], { encoding: "utf8" })).toBe("");
});

test.skipIf(!hasShared)("every call, field and enum value has the name, number and type that CSI gives it", () => {
  const published = readFileSync(sharedPath("schemas/csi/csi-wire.tsv"), "utf8").replace(/\.?google\.protobuf\./g, "");
  const typeOf = (field) => {
    const type = (field.message ?? field.enum)?.name ?? ScalarType[field.scalar].toLowerCase();
    if (field.fieldKind === "map") return `map<${ScalarType[field.mapKey].toLowerCase()},${type}>`;
    return field.fieldKind === "list" ? `repeated ${type}` : field.oneof ? `${type} (oneof ${field.oneof.name})` : type;
  };
  const ours = [...nestedTypes(file)].flatMap((type) => {
    const row = (kind, ...rest) => [kind, type.typeName, ...rest].join("\t");
    if (type.kind === "service")
      return type.methods.map((m) => row("rpc", m.name, "", `${m.input.name} -> ${m.output.name}`));
    if (type.kind === "enum") return type.values.map((value) => row("enum", value.name, value.number, ""));
    return type.fields.map((field) => row("field", field.name, field.number, typeOf(field)));
  });
  expect(ours.length).toBeGreaterThan(140);
  expect(ours.filter((row) => !published.split("\n").includes(row))).toEqual([]);
});
