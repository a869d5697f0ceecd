// Holds the move of a local volume at each of its stages, by having the API server refuse the write that would end it.
import { copyNameFor, MOVE_RECORD, MOVE_REPORT, moveRecordOf, moveReportOf } from "../../src/api/local-move.ts";
import { localNames } from "../../src/api/local-names.ts";
import { VOLUME_ANNOTATION, volumeIdOf } from "../../src/api/logical-volume.ts";
import { clusterScoped, kinds } from "../../src/kube/resources.ts";
import { logicalVolumes } from "../../src/local/protocol.ts";
import { until } from "./until.ts";

const apiVersion = "admissionregistration.k8s.io/v1";
const BINDINGS = clusterScoped(apiVersion, "ValidatingAdmissionPolicyBinding");
const VOLUMES = logicalVolumes(localNames("topolvm.io"));
const annotation = (of: string, key: string) => `${of}.metadata.?annotations[?'${key}'].orValue('')`;
const reports = (field: string) => `${annotation("object", MOVE_REPORT)}.contains('"${field}"')`;
const enters = (phase: string) => `${annotation("object", MOVE_RECORD)}.contains('"phase":"${phase}"')`;

/** In their order. */
export const STAGES = {
  copying: { refuses: reports("caughtUp"), isReached: ({ from, to }) => from.certificate && to.port },
  fencing: { refuses: reports("fenced"), isReached: ({ record }) => record.phase === "Stopping" },
  evicting: {
    refuses: `${annotation("object", MOVE_RECORD)}.contains('"pods"')`,
    isReached: ({ from }) => from.fenced,
  },
  sealing: { refuses: reports("sealed"), isReached: ({ record, hasStopped }) => record.pods && hasStopped() },
  sealed: { refuses: enters("Switching"), isReached: ({ to }) => to.sealed },
  "without-a-persistentvolume": {
    refuses: "request.resource.resource == 'persistentvolumes' && !request.dryRun",
    isReached: ({ pv }) => !pv,
  },
  rebinding: {
    refuses: `(${enters("Scheduling")} || ${enters("Proving")})`,
    isReached: ({ pv, copy }) => pv?.spec.csi.volumeHandle === copy.metadata.uid,
  },
  scheduling: { refuses: enters("Proving"), isReached: ({ record }) => record.phase === "Scheduling" },
  proving: { refuses: reports("proof"), isReached: ({ record }) => record.phase === "Proving" },
  proven: {
    refuses: `${annotation("object", VOLUME_ANNOTATION.reclaim)} != ''`,
    isReached: ({ record }) => record.phase === "Removing",
  },
  ending: {
    refuses: `oldObject != null && ${annotation("oldObject", MOVE_RECORD)} != '' && ${annotation("object", MOVE_RECORD)} == ''`,
    isReached: ({ source }) => !source,
  },
};

const OTHER_GATES = {
  "no-new-persistentvolume": { refuses: "request.resource.resource == 'persistentvolumes'" },
  "open-without-a-record": {
    refuses: `${enters("Proving")} && ${annotation("object", VOLUME_ANNOTATION.record)} == ''`,
  },
  returning: {
    refuses: `${annotation("object", MOVE_RECORD)}.contains('"round":2')`,
    isReached: ({ pv, record }) => record.returned && pv?.spec.csi.volumeHandle === record.sourceId,
  },
};

/** Closes the gates for the move of one PersistentVolume. `hasStopped` says whether its pods have let go of it. */
export async function closeGates(client, { metadata, spec }, stages: string[], hasStopped = async () => true) {
  const [name, id] = [metadata.name, spec.csi.volumeHandle];
  const gateOf = (stage: string) => `${stage}.${id}`;
  const rule = (group, resource, operation) => ({
    apiGroups: [group],
    apiVersions: ["v1"],
    resources: [resource],
    operations: [operation],
  });
  const isOurs = `object.metadata.name == '${name}' || object.spec.?name.orValue('') == '${name}'`;
  const PROBE = "last";
  for (const stage of [...stages, PROBE]) {
    const refuses = { ...STAGES, ...OTHER_GATES }[stage]?.refuses ?? `${annotation("object", "probe")} == '${id}'`;
    const policy = {
      matchConstraints: {
        resourceRules: [rule("topolvm.io", "logicalvolumes", "UPDATE"), rule("", "persistentvolumes", "CREATE")],
      },
      validations: [
        { expression: `!((${isOurs}) && ${refuses})`.replace(/\b(object|oldObject)\./g, "dyn($1)."), message: "gate" },
      ],
    };
    const named = { apiVersion, metadata: { name: gateOf(stage) } };
    await client.create({ ...named, kind: "ValidatingAdmissionPolicy", spec: policy });
    await client.create({
      ...named,
      kind: BINDINGS.kind,
      spec: { policyName: gateOf(stage), validationActions: ["Deny"] },
    });
  }

  async function look() {
    const all = await client.list(VOLUMES);
    const [source, copy] = [
      all.find((one) => volumeIdOf(one) === id),
      all.find((one) => one.metadata.name === copyNameFor(id)),
    ];
    const pv = await client.get(kinds.PersistentVolume, { name });
    const [from, to] = [source, copy].map((end) => (copy ? moveReportOf(end, copy) : {}));
    return { source, copy, pv, from, to, record: moveRecordOf(copy), hasStopped };
  }
  const probe = { metadata: { annotations: { probe: id } } };
  const { source } = await look();
  const tryProbe = () => client.patch(VOLUMES, source.metadata, "merge", probe, { dryRun: true });
  await until(
    () =>
      tryProbe().then(
        () => false,
        ({ message }) => message.endsWith("gate"),
      ),
    { what: "the gates to close" },
  );
  return {
    look,
    reached: (stage: string) =>
      until(async () => ({ ...STAGES, ...OTHER_GATES })[stage].isReached(await look()), {
        what: `the stage ${stage}`,
        timeoutMs: 240_000,
      }),
    open: (stage: string) => client.delete(BINDINGS, { name: gateOf(stage) }),
  };
}
