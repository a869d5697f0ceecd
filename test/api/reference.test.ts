// Writes the tables of docs/reference from the schemas: `npx vitest run test/api/reference.test.ts --update`.
import { readdirSync, readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { kinds, protectKinds, schemaOf } from "../../src/api/crds.ts";
import { parameterRules } from "../../src/api/rules/storage-class.ts";
import { validateManifest } from "../../src/api/validate.ts";
import { readYaml } from "../../src/kube/model/yaml.ts";

const folder = fileURLToPath(new URL("../../docs/reference/", import.meta.url));
const marker = "<!-- The rest is generated from src/api: npx vitest run test/api/reference.test.ts --update -->\n";

const code = (text) => `\`${text}\``;
const table = (head, rows) =>
  [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |\n`).join("");

function typeOf(schema) {
  if (schema.enum) return schema.enum.map(code).join(", ");
  if (schema.items) return schema.items.type ? `list of ${typeOf(schema.items)}` : "list";
  return schema.additionalProperties ? `map of ${typeOf(schema.additionalProperties)}` : schema.type;
}

function fieldRows(schema, prefix = "") {
  return Object.entries(schema.properties ?? {}).flatMap(([name, field]) => {
    const notes = [
      schema.required?.includes(name) && "Required.",
      field.description,
      field.default !== undefined && `Default: ${code(field.default)}.`,
    ];
    const row = [code(prefix + name), typeOf(field), notes.filter(Boolean).join(" ")];
    return [row, ...fieldRows(field.items ?? field, `${prefix}${name}${field.items ? "[]" : ""}.`)];
  });
}

async function expectCurrent(name, generated) {
  const file = `${folder}${name.toLowerCase()}.md`;
  const [byHand] = readFileSync(file, "utf8").split(marker);
  await expect(`${byHand}${marker}\n${generated}`).toMatchFileSnapshot(file);
}

test.each([...kinds, ...protectKinds])(
  "the page of $kind lists the fields and columns of its schema",
  async (definition) => {
    const { spec, status } = schemaOf(definition).properties;
    const head = ["Field", "Type", "Meaning"];
    const columns = definition.columns.map(({ name, priority }) => (priority ? `${name} (\`-o wide\`)` : name));
    await expectCurrent(
      definition.kind,
      `## Spec\n\n${table(head, fieldRows(spec))}\n` +
        (fieldRows(status).length > 0 ? `## Status\n\n${table(head, fieldRows(status))}\n` : "") +
        `${code(`kubectl get ${definition.plural}`)} shows: ${columns.join(", ")}.\n`,
    );
  },
);

test("the page of StorageClass lists the parameters that are checked", async () => {
  const rows = Object.entries(parameterRules).map(([name, rule]) => [
    code(name),
    rule.meaning,
    rule.default ? code(rule.default) : "None",
    rule.expected,
  ]);
  await expectCurrent(
    "StorageClass",
    `## Parameters\n\n${table(["Name", "Meaning", "Default", "Accepted values"], rows)}`,
  );
});

test.each(readdirSync(folder).filter((name) => /^(linstor|storageclass)/.test(name)))(
  "the examples in %s are valid",
  (name) => {
    const blocks = [...readFileSync(folder + name, "utf8").matchAll(/```yaml\n([\s\S]*?)```/g)];
    const examples = blocks.flatMap(([, text]) => readYaml(text));
    expect(examples.length).toBeGreaterThan(0);
    expect(examples.flatMap(({ value }) => validateManifest(value).problems)).toEqual([]);
  },
);
