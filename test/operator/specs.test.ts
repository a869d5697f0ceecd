import { beforeAll, describe, expect, test } from "vitest";
import { kinds } from "../../src/kube/resources.ts";
import { freePort } from "../../src/sandbox/loopback.ts";
import { useCluster } from "../support/cluster.ts";
import {
  brisk,
  clusterIs,
  configuration,
  filePool,
  fromLinstor,
  onNode,
  podOf,
  satelliteIs,
  settled,
  storageCluster,
} from "./support.ts";

const configurationIs = (cluster, name, ...condition) =>
  cluster.untilCondition("LinstorSatelliteConfiguration", name, "Applied", ...condition);
const read = (cluster, kind, name) => cluster.client.get(kinds[kind], { name, namespace: cluster.namespace });

describe("with no webhook to stop bad input", () => {
  const cluster = useCluster({ operator: { ...brisk, webhook: false } });
  const failing = (target) => ({ target, patch: '[{"op":"remove","path":"/spec/nothing"}]' });
  const changes = async (action) => {
    await settled(cluster);
    const writes = await cluster.writesDuring(() => action().then(() => settled(cluster)));
    return writes
      .filter(({ subresource, resource }) => !subresource && resource !== "events")
      .map(({ verb, resource, name }) => `${verb} ${resource} ${name}`);
  };
  beforeAll(async () => {
    await cluster.apply(filePool, storageCluster());
    await cluster.untilReady();
  });

  test("a failing patch stops only its object, prunes nothing, and is named; then pruning resumes", async () => {
    const spec = {
      affinityController: { enabled: false },
      csiController: { replicas: 2 },
      controller: { replicas: 2 },
    };
    const writes = await changes(async () => {
      await cluster.apply(
        storageCluster({ ...spec, patches: [failing({ kind: "Deployment", name: "linstor-controller" })] }),
      );
      expect((await clusterIs(cluster, "Applied", "False", /spec.patches\[0\].*linstor-controller/)).reason).toBe(
        "PatchFailed",
      );
    });
    expect(writes).toEqual(["patch deployments linstor-csi-controller"]);
    await cluster.apply(storageCluster(spec));
    await cluster.untilReady();
    expect(await read(cluster, "Deployment", "linstor-affinity-controller")).toBeUndefined();
    expect(await read(cluster, "ClusterRole", "linstor-affinity-controller")).toBeUndefined();
  });

  test("a failing satellite patch is named on its configuration, and restarts nothing", async () => {
    const writes = await changes(async () => {
      await cluster.apply(
        configuration("bad", { nodeSelector: onNode("node-2"), patches: [failing({ kind: "DaemonSet" })] }),
      );
      await configurationIs(cluster, "bad", "False", /^spec.patches\[0\]/);
      await satelliteIs(cluster, "node-2", "Ready", "False", /LinstorSatelliteConfiguration bad: spec.patches\[0\]/);
    });
    expect(writes).toEqual(["patch linstorsatellites node-2"]);
    await cluster.kubectl("delete", "linstorsatelliteconfiguration", "bad");
    await satelliteIs(cluster, "node-2", "Ready");
  });

  test("a patch that matches nothing is a warning with the near miss", async () => {
    const patch = { target: { kind: "Daemonset" }, patch: '[{"op":"add","path":"/spec/minReadySeconds","value":1}]' };
    await cluster.apply(configuration("near", { patches: [patch] }));
    expect((await configurationIs(cluster, "near", "True", /warning: spec.patches\[0\].*DaemonSet/)).reason).toBe(
      "HasWarnings",
    );
  });

  test("an invalid configuration leaves its satellites and their pools as they are", async () => {
    const writes = await changes(async () => {
      await cluster.apply(configuration("pools", { storagePools: [{ name: "files" }] }));
      await configurationIs(cluster, "pools", "False", /spec.storagePools\[0\]/);
      await clusterIs(cluster, "Ready", "False", /LinstorSatelliteConfiguration pools: spec.storagePools\[0\]/);
    });
    expect(writes).toEqual([]);
    expect(await fromLinstor(cluster, "/nodes/node-1/storage-pools")).toHaveLength(2);
    await cluster.apply(filePool);
    await cluster.untilReady();
  });

  test("an invalid cluster changes nothing, but new pod addresses are still registered", async () => {
    const writes = await changes(async () => {
      await cluster.apply(storageCluster({ nodeSelector: { "not a label": "x" } }));
      await clusterIs(cluster, "Applied", "False", /spec.nodeSelector/);
      const old = podOf(cluster, "node-1");
      await cluster.client.delete(kinds.Pod, old.metadata);
      await expect
        .poll(async () => (await fromLinstor(cluster, "/nodes/node-1")).net_interfaces[0].address)
        .not.toBe(old.status.podIP);
    });
    expect(writes).toEqual([]);
    await cluster.apply(storageCluster());
    await cluster.untilReady();
  });

  test("the image ConfigMap takes effect at once, and a broken one changes no image", async () => {
    const config = (text) => ({
      apiVersion: "v1",
      kind: "ConfigMap",
      metadata: { name: "piraeus-operator-image-config", namespace: cluster.namespace },
      data: { "1.yaml": text },
    });
    const image = async () =>
      (await read(cluster, "DaemonSet", "ha-controller")).spec.template.spec.containers[0].image;
    await cluster.apply(config("base: example.com\ncomponents: {ha-controller: {image: ha, tag: v2}}"));
    await expect.poll(image).toBe("example.com/ha:v2");
    await cluster.apply(config("components: ["));
    await clusterIs(cluster, "Applied", "False", /ConfigMap piraeus-operator-image-config.*1\.yaml/);
    expect(await image()).toBe("example.com/ha:v2");
    await cluster.apply(config(""));
    await cluster.untilReady();
  });

  test("a deletion that is refused is named, and the status goes on being written", async () => {
    const target = { name: "ha-controller", namespace: cluster.namespace };
    const role = await cluster.client.get(kinds.Role, { ...target, name: "zea-operator" });
    const rules = role.rules.map((rule) => ({ ...rule, verbs: rule.verbs.filter((verb) => verb !== "delete") }));
    await cluster.client.patch(kinds.Role, role.metadata, "merge", { rules });
    const mayDelete = [
      "auth",
      "can-i",
      "delete",
      "daemonsets",
      `--namespace=${cluster.namespace}`,
      `--as=${cluster.operatorAccount.user}`,
    ];
    await expect.poll(async () => (await cluster.tryKubectl(mayDelete)).stdout.trim()).toBe("no");
    await cluster.apply(storageCluster({ highAvailabilityController: { enabled: false } }));
    await clusterIs(cluster, "Ready", "False", /DaemonSet ha-controller could not be deleted: .*forbidden/);
    await cluster.client.patch(kinds.Role, role.metadata, "merge", { rules: role.rules });
    await cluster.untilReady();
    expect(await cluster.client.get(kinds.DaemonSet, target)).toBeUndefined();
  });

  test("certManager without cert-manager says so", async () => {
    await cluster.apply(storageCluster({ internalTLS: { certManager: { name: "ca" } } }));
    await clusterIs(cluster, "Applied", "False", /cert-manager is not installed/);
  });

  test("a satellite is not given another version than the controller's, nor the controller moved without it", async () => {
    const image = async (kind, name) => (await read(cluster, kind, name)).spec.template.spec.containers[0].image;
    await cluster.apply(storageCluster({ imageSource: { tags: { "linstor-controller": "v1.36.0" } } }));
    await clusterIs(cluster, "Applied", "False", /LINSTOR 1.36.0 needs satellites of that version/);
    expect(await image("Deployment", "linstor-controller")).toMatch(/:v1.35.3$/);
    await cluster.apply(storageCluster({ imageSource: { tags: { "linstor-satellite": "v1.36.0" } } }));
    await clusterIs(cluster, "Ready", "False", /satellite is not given LINSTOR 1.36.0, since the controller is 1.35.3/);
    expect(await image("DaemonSet", "linstor-satellite.node-1")).toMatch(/:v1.35.3$/);
  });

  test("with an external controller, none is run and the satellites follow its version", async () => {
    await cluster.apply(storageCluster({ externalController: { url: cluster.linstor.url } }));
    await cluster.untilReady();
    await cluster.linstor.restart("1.36.2");
    await clusterIs(cluster, "Available", "True", /1.36.2/);
    await expect.poll(() => podOf(cluster, "node-3")?.spec.containers[0].image).toMatch(/:v1.36.2$/);
    await cluster.untilReady();
    expect(await read(cluster, "Deployment", "linstor-controller")).toBeUndefined();
    expect(await changes(() => cluster.restartOperator())).toEqual([]);
  });
});

describe("from outside the cluster, by port-forward", () => {
  const cluster = useCluster({ operator: brisk, portForward: true, certManager: true });
  const certManager = { name: "ca", kind: "Issuer" };

  test("LINSTOR is reached with the operator's certificates, and a missing client Secret is named", async () => {
    await cluster.apply(filePool, storageCluster());
    await cluster.untilReady();
    await cluster.apply(storageCluster({ apiTLS: {} }));
    await clusterIs(
      cluster,
      "Available",
      "False",
      /Secret piraeus-datastore\/linstor-client-tls, which apiTLS needs, does not exist/,
    );
  });

  test("mutual TLS runs through the tunnel, and satellites move to TLS as their pods do", async () => {
    await cluster.apply(
      storageCluster({ apiTLS: { certManager }, internalTLS: { certManager } }),
      configuration("tls", { internalTLS: { certManager } }),
    );
    const ports = async () =>
      (await fromLinstor(cluster, "/nodes")).map(({ net_interfaces: [one], connection_status }) => [
        one.satellite_port,
        one.satellite_encryption_type,
        connection_status,
      ]);
    await expect.poll(ports).toEqual(Array(3).fill([3367, "SSL", "ONLINE"]));
    await cluster.untilReady();
    expect(cluster.operator().log()).not.toContain("PRIVATE KEY");
  });
});

describe("with several controller URLs", () => {
  const cluster = useCluster({ nodes: 1, operator: brisk, portForward: true });

  test("the one that answers is used", async () => {
    const url = `http://127.0.0.1:${await freePort()},${cluster.linstor.url}`;
    await cluster.apply(storageCluster({ externalController: { url } }));
    await cluster.untilReady();
    expect(await fromLinstor(cluster, "/nodes")).toMatchObject([{ name: "node-1" }]);
  });
});
