import { redactor } from "../../runtime/model/redact.ts";

export type Backend = "k8s" | "etcd" | "sql" | "unknown";

export function backendOf(url: string | undefined): Backend {
  const text = url?.trim().toLowerCase() ?? "";
  if (text === "k8s") return "k8s";
  return text.startsWith("etcd:") ? "etcd" : text.startsWith("jdbc:") ? "sql" : "unknown";
}

/** Names the kind of database and nothing more: no rule finds the password in every driver's URL. */
export function describeDatabase(url: string | undefined): string {
  const driver = /^\s*jdbc:(h2|postgresql|mariadb|mysql|db2)\b/i.exec(url ?? "")?.[1];
  return driver?.toLowerCase() ?? { k8s: "Kubernetes", etcd: "etcd", sql: "SQL", unknown: "unknown" }[backendOf(url)];
}

/** A program's output without the URL, and without each of its parts that could be a login. */
export function withoutSecrets(text: string, url: string, ...passwords: (string | undefined)[]): string {
  const [start, end] = [url.indexOf("//"), url.lastIndexOf("@")];
  const login = start >= 0 && end > start ? url.slice(start + 2, end) : undefined;
  const settings = [...url.matchAll(/(?:pass|pwd|secret|token)\w{0,64}=([^&;]*)/gi)].map(([, value]) => value);
  const secrets = [url, login, login?.replace(/^[^:]*:/, ""), ...settings, ...passwords].flatMap((secret) =>
    secret ? [secret, new URLSearchParams(`s=${secret}`).get("s") || secret] : [],
  );
  return redactor(secrets, "***")(text);
}
