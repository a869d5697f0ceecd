import { expect, test } from "vitest";
import { crds } from "../../src/api/crds.ts";
import { kinds } from "../../src/kube/resources.ts";
import { issueAuthority, issueCertificate } from "../../src/runtime/x509.ts";
import { type Kubelets, TOOLS_IMAGE, until } from "../support/kubelets.ts";
import { zea } from "../support/programs.ts";

/** Stands in for LINSTOR. It listens on the pod's loopback alone, and wants a client certificate. */
const SERVER = `require("https").createServer({ ...JSON.parse(process.env.TLS), requestCert: true }, (request, response) => {
  const version = "for " + request.socket.getPeerCertificate().subject.CN;
  response.setHeader("content-type", "application/json");
  response.end(JSON.stringify(request.url.endsWith("/version") ? { version } : []));
}).listen(3371, "127.0.0.1")`;

/** Needs a cluster without a LinstorCluster, and leaves its own. */
export function statusTests(bed: Kubelets) {
  test("zea status reaches a stand-in for LINSTOR through a kubelet's port-forward, with API TLS", async () => {
    const namespace = "tunnel";
    const validity = { notBefore: new Date(Date.now() - 3_600_000), notAfter: new Date(Date.now() + 3_600_000) };
    const ca = await issueAuthority({ commonName: "authority", ...validity });
    const hosts = [`linstor-controller.${namespace}.svc`];
    const server = await issueCertificate(ca, { commonName: "controller", hosts, ...validity });
    const client = await issueCertificate(ca, { commonName: "the-client", usages: ["client"], ...validity });
    const labels = {
      "app.kubernetes.io/name": "piraeus-datastore",
      "app.kubernetes.io/component": "linstor-controller",
    };
    const create = (kind, name, fields, more = {}) =>
      until(() =>
        bed.client.create({ apiVersion: "v1", kind, metadata: { name, namespace, labels, ...more }, ...fields }),
      );

    for (const crd of crds())
      if (!(await bed.client.get(kinds.CustomResourceDefinition, crd.metadata))) await bed.client.create(crd);
    await create("Namespace", namespace, {});
    const container = {
      name: "main",
      image: TOOLS_IMAGE,
      command: ["node", "-e", SERVER],
      env: [{ name: "TLS", value: JSON.stringify({ ...server, ca: ca.cert }) }],
    };
    await create("Pod", "controller", { spec: { terminationGracePeriodSeconds: 0, containers: [container] } });
    await create("Secret", "client", {
      stringData: { "tls.crt": client.cert, "tls.key": client.key, "ca.crt": ca.cert },
    });
    const owner = { apiVersion: "piraeus.io/v1", kind: "LinstorCluster" };
    const spec = { apiTLS: { clientSecretName: "client" } };
    const { metadata } = await create(owner.kind, "tunnel", { ...owner, spec }, { namespace: undefined });
    const ownerReferences = [{ ...owner, name: metadata.name, uid: metadata.uid, controller: true }];
    const ports = [{ name: "secure-api", port: 3371 }];
    await create("Service", "linstor-controller", { spec: { ports } }, { ownerReferences });
    await bed.kubectl("wait", "pod/controller", `--namespace=${namespace}`, "--for=condition=Ready", "--timeout=240s");

    const status = async () =>
      JSON.parse((await zea(["status", "-o", "json", "-n", namespace, "--kubeconfig", bed.kubeconfig])).stdout);
    await expect.poll(status, { interval: 500 }).toMatchObject({ linstorVersion: "for the-client", unseen: [] });
  });
}
