/** Sorts v1 objects by role, and leaves out those that another one has replaced. */
import { isDeepStrictEqual } from "node:util";
import { chooseFrom, quote } from "../../api/problem.ts";
import { compareText } from "../../kube/model/object.ts";
import { NO_ACTION, type Part } from "./draft.ts";
import { Fields, type Note, type Written } from "./fields.ts";
import { inV1Group, type Role, roleOf, V1_GROUPS, V1_KINDS } from "./kinds.ts";

export type Parts = { controller: Part | undefined; csi: Part | undefined; sets: Part[]; roots: Fields[] };

type Candidate = Part & { role: Role; root: Fields };

export function sortParts(objects: Written[], notes: Note[]): Parts {
  const all = objects.flatMap((object) => candidate(object, notes) ?? []);
  const age = ({ role, kind }: Candidate): number => V1_KINDS[role].indexOf(kind);
  const standing = all.filter((one, index) => {
    const twins = all.filter((other) => other.role === one.role && other.name === one.name && sameHome(one, other));
    // Operator v1.0 copied each object to its new kind, and kept the old one.
    const successor = twins.find(
      (other) => age(other) < age(one) || (age(other) === age(one) && all.indexOf(other) > index),
    );
    if (successor && !isDeepStrictEqual(successor.root.source, one.root.source)) {
      const [severity, remedy] =
        age(successor) < age(one) ? (["note", NO_ACTION] as const) : (["warning", "remove one"] as const);
      one.root.say(severity, [], `all of this is left out, since a later ${successor.kind} has the same name`, remedy);
    }
    return !successor;
  });

  const home = standing.find(({ namespace }) => namespace);
  for (const one of standing) {
    const first = standing.find(({ role }) => role === one.role);
    if (home && !sameHome(home, one)) {
      const message = `this is in another namespace than ${home.kind}/${home.name}`;
      one.metadata.say("error", "namespace", message, "convert one installation at a time; see --from-namespace");
    } else if (one.role !== "satellites" && one !== first) {
      one.root.say("error", [], `there is also ${first?.kind}/${first?.name}, and a cluster has one`, "remove one");
    }
  }
  const having = (role: Role): Candidate[] => standing.filter((one) => one.role === role);
  const [controller, csi] = [having("controller")[0], having("csi")[0]];
  const sets = having("satellites").sort((a, b) => compareText(a.name, b.name));
  return { controller, csi, sets, roots: [controller ?? [], csi ?? [], sets].flat().map(({ root }) => root) };
}

function sameHome(a: Part, b: Part): boolean {
  return !a.namespace || !b.namespace || a.namespace === b.namespace;
}

function candidate(object: Written, notes: Note[]): Candidate | undefined {
  const root = new Fields(object, notes);
  const kind = root.text("kind") ?? "";
  const role = roleOf(kind);
  if (!role) {
    root.say(
      "error",
      "kind",
      `${quote(kind)} is no kind of Operator v1`,
      chooseFrom(kind, Object.values(V1_KINDS).flat()),
    );
    return undefined;
  }
  if (!inV1Group(root.take("apiVersion"))) {
    root.say("error", "apiVersion", `${kind} is a kind of ${V1_GROUPS.join(" and ")}`, "correct it");
  }
  root.take("status");
  const metadata = root.map("metadata");
  // The rest of the metadata is the API server's record of the old object.
  for (const key of metadata.keys()) metadata.take(key);
  const name = metadata.text("name");
  if (!name) metadata.say("error", "name", "the object has no name", "add metadata.name");
  return {
    role,
    root,
    kind,
    name: name ?? "",
    namespace: metadata.text("namespace"),
    metadata,
    spec: root.map("spec"),
  };
}
