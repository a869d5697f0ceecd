// Fields that name something outside the object: Secrets, images and external controllers.
import { isDnsSubdomain } from "../../kube/model/labels.ts";
import { isRecord } from "../../kube/model/object.ts";
import { parseControllerUrls, UrlError } from "../../linstor/model/urls.ts";
import { type ImageSource, imageComponents } from "../image-source.ts";
import { chooseFrom, error, type Path, type Problem, quote, warning } from "../problem.ts";
import type { ApiTLS, SatelliteTLS } from "../tls.ts";

/** Empty stands for the default. */
export function* checkObjectName(name: string | undefined, path: Path): Iterable<Problem> {
  if (name && !isDnsSubdomain(name)) {
    yield error(
      path,
      `${quote(name)} is not a Kubernetes name`,
      "use lower-case letters, digits, '-' and '.', with a letter or digit at each end",
    );
  }
}

export function* checkTLS(tls: ApiTLS | SatelliteTLS | null | undefined, path: Path): Iterable<Problem> {
  for (const [field, value] of Object.entries(tls ?? {})) {
    if (typeof value === "string") yield* checkObjectName(value, [...path, field]);
  }
  yield* checkObjectName(tls?.caReference?.name, [...path, "caReference", "name"]);
}

/** The address is not repeated in the message, since it may hold a password. */
export function* checkController(controller: { url: string } | undefined, path: Path): Iterable<Problem> {
  if (!controller) return;
  const remedy = "write it like http://linstor.example.com:3370, with commas and no spaces between several";
  try {
    parseControllerUrls(controller.url, false);
    // The operator would read these, but the CSI driver gets the same text.
    if (/\s|^,|,,|,$/.test(controller.url))
      yield error([...path, "url"], "this holds a space or an empty address", remedy);
  } catch (cause) {
    if (!(cause instanceof UrlError)) throw cause;
    yield error([...path, "url"], cause.problem, cause.remedy);
  }
}

export function* checkImages(spec: { repository?: string; imageSource?: ImageSource }): Iterable<Problem> {
  const { repository, tag, tags = {}, pullSecrets = [] } = spec.imageSource ?? {};
  const path = ["spec", "imageSource"];
  yield* checkRepository(spec.repository, ["spec", "repository"]);
  yield* checkRepository(repository, [...path, "repository"]);
  const [controller, satellite] = [tags["linstor-controller"] || tag, tags["linstor-satellite"] || tag];
  if (tags["linstor-controller"] && controller?.split("-")[0] !== satellite?.split("-")[0]) {
    const message = "controller and satellites cannot connect unless they run the same LINSTOR version";
    yield warning([...path, "tags", "linstor-controller"], message, "set imageSource.tag, which changes both");
  }
  if (repository && spec.repository && repository !== spec.repository) {
    yield warning(["spec", "repository"], "imageSource.repository takes precedence", "remove one of the two");
  }

  yield* checkTag(tag, [...path, "tag"]);
  if (tag && /^\d+\.\d+\.\d+$/.test(tag)) {
    yield warning([...path, "tag"], "LINSTOR's published tags start with v", `did you mean ${quote(`v${tag}`)}?`);
  }
  for (const [component, value] of Object.entries(tags)) {
    const at = [...path, "tags", component];
    if (!imageComponents.includes(component))
      yield error(at, `unknown component ${quote(component)}`, whichComponent(component));
    yield* checkTag(value, at);
  }

  for (const [index, secret] of pullSecrets.entries()) {
    const name: unknown = isRecord(secret) && Object.keys(secret).length === 1 ? secret.name : secret;
    const at = [...path, "pullSecrets", index];
    if (typeof name === "string" && name !== "") yield* checkObjectName(name, at);
    else yield error(at, "expected the name of a Secret", 'write "- regcred" or "- name: regcred"');
  }
}

/** People also write a part of the name, such as `satellite`, or camel case, such as `haController`. */
function whichComponent(word: string): string {
  const dashed = word.replace(/(?<=[a-z])[A-Z]/g, "-$&").toLowerCase();
  const meant = [dashed, `linstor-${dashed}`, `drbd-${dashed}`, `csi-${dashed}`].find((name) =>
    imageComponents.includes(name),
  );
  return meant ? `did you mean ${quote(meant)}?` : chooseFrom(word, imageComponents);
}

function* checkRepository(repository: string | undefined, path: Path): Iterable<Problem> {
  if (repository && !/^(?:\[[\da-f:]+\]|[\w.-]+)(?::\d+)?(?:\/[\w.-]+)*\/?$/i.test(repository)) {
    yield error(
      path,
      "this is not an image repository",
      "write it like registry.example.com/piraeus, without a scheme, login or tag",
    );
  }
}

function* checkTag(tag: string | undefined, path: Path): Iterable<Problem> {
  if (tag && !/^\w[\w.-]{0,127}(?:@sha256:[\da-f]{64})?$/.test(tag)) {
    yield error(path, `${quote(tag)} is not an image tag`, "write only the part after the colon, such as v1.35.3");
  }
}
