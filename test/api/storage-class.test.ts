import { expect, test } from "vitest";
import { formatProblem } from "../../src/api/problem.ts";
import { validate } from "../../src/api/validate.ts";
import { storageClass } from "./objects.ts";

const severities = (key, value) => validate(storageClass({ [key]: value })).map(({ severity }) => severity);

test.each([
  ["linstor.csi.linbit.com/placementCount", "3"],
  ["AUTOPLACE", ""],
  ["encryption", "T"],
  ["layerList", "DRBD luks storage"],
  ["placementPolicy", "followtopology"],
  ["allowRemoteVolumeAccess", "false"],
  ["allowRemoteVolumeAccess", "- fromSame:\n  - topology.kubernetes.io/zone\n- {}"],
  ["xReplicasOnDifferent", "topology.kubernetes.io/zone: 2"],
  ["overProvision", "1.5"],
  ["nfsRecoveryVolumeSize", "1Gi"],
  ["qos.linbit.com/rbps", " 40Mi "],
  ["DrbdOptions/Net/anything", "x"],
  ["property.linstor.csi.linbit.com/Any/Thing", "x"],
  ["csi.storage.k8s.io/fstype", "xfs"],
  ["snap.linstor.csi.linbit.com/type", "S3"],
])("accepts %s: %j", (key, value) => expect(severities(key, value)).toEqual([]));

test.each([
  ["placementCount", "two"],
  ["placementCount", "2147483648"],
  ["encryption", "yes"],
  ["layerList", "drbd,storage"],
  ["layerList", "drbd  storage"],
  ["placementPolicy", "Random"],
  ["allowRemoteVolumeAccess", "no"],
  ["allowRemoteVolumeAccess", "- fromSame: zone"],
  ["xReplicasOnDifferent", "zone: two"],
  ["xReplicasOnDifferent", "zone: ["],
  ["overProvision", "150%"],
  ["nfsRecoveryVolumeSize", "1GB"],
  ["qos.linbit.com/wiops", "-1"],
  ["linstor.csi.linbit.com/DrbdOptions/Net/protocol", "C"],
  ["constructor", "x"],
])("refuses %s: %j", (key, value) => expect(severities(key, value)).toEqual(["error"]));

test.each([
  [{ storagePools: "a" }, "error", 'did you mean "storagePool"?'],
  [{ fsType: "xfs" }, "error", 'did you mean "csi.storage.k8s.io/fstype"?'],
  [{ "linstor.csi.linbit.io/storagePool": "a" }, "warning", 'did you mean "linstor.csi.linbit.com"?'],
  [{ "qos.linbit.com/riop": "1" }, "warning", 'did you mean "riops"?'],
  [{ autoPlace: "2", placementCount: "3" }, "warning", '"autoPlace" sets this too'],
])("explains %j", (parameters, severity, text) => {
  const problems = validate(storageClass(parameters));
  expect(problems.map((problem) => [problem.severity, formatProblem(problem)])).toEqual([
    [severity, expect.stringContaining(text)],
  ]);
});

test("leaves other provisioners' classes alone", () => {
  expect(validate(storageClass({ placementCount: "two", type: "gp3" }, "ebs.csi.aws.com"))).toEqual([]);
});
