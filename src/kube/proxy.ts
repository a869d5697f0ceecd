/** Which proxy leads to a server, by the rules of Go programs such as kubectl. */
import { BlockList, isIP } from "node:net";

export type Environment = Record<string, string | undefined>;

const DEFAULT_PORTS: Record<string, number> = { "http:": 80, "https:": 443, "socks5:": 1080, "socks5h:": 1080 };

export function addressOf(url: URL): { host: string; port: number } {
  return { host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || DEFAULT_PORTS[url.protocol]) };
}

/** The error does not quote the address, which may hold a password. */
export function parseProxy(text: string, source: string): URL {
  const address = text.includes("://") ? text : `http://${text}`;
  const url = URL.canParse(address) ? new URL(address) : undefined;
  if (url?.hostname && url.protocol in DEFAULT_PORTS) return url;
  throw new Error(`${source} is not a proxy's address; write it as http://, https:// or socks5://HOST:PORT`);
}

export function proxyFromEnvironment(server: string, env: Environment): URL | undefined {
  const variable = (name: string): string => (env[name] || env[name.toLowerCase()] || "").trim();
  const url = new URL(server);
  const name = url.protocol === "https:" ? "HTTPS_PROXY" : "HTTP_PROXY";
  if (!variable(name)) return undefined;
  const { host, port } = addressOf(url);
  const exceptions = ["127.0.0.0/8", "::1", ...variable("NO_PROXY").toLowerCase().split(",")];
  const isDirect = host === "localhost" || exceptions.some((entry) => covers(entry.trim(), host, port));
  return isDirect ? undefined : parseProxy(variable(name), name);
}

/** An entry of NO_PROXY is `*`, a network, an address or a domain. The last two may have a port. */
function covers(entry: string, host: string, port: number): boolean {
  if (entry === "*") return true;
  const [, network = "", bits] = /^(.+)\/(\d{1,3})$/.exec(entry) ?? [];
  if (bits) return isWithin(host, network, Number(bits));
  const [, bracketed, plain, only] = /^(?:\[(.+)\]|([^:]+)):(\d+)$/.exec(entry) ?? [];
  const name = bracketed ?? plain ?? entry;
  if (name === "" || (only && Number(only) !== port)) return false;
  if (isIP(name) || isIP(host)) return isWithin(host, name);
  const domain = name.replace(/^\*\./, ".");
  return domain.startsWith(".") ? host.endsWith(domain) : host === domain || host.endsWith(`.${domain}`);
}

function isWithin(host: string, network: string, bits?: number): boolean {
  const [family, allBits] = isIP(network) === 6 ? (["ipv6", 128] as const) : (["ipv4", 32] as const);
  if (!isIP(host) || isIP(host) !== isIP(network) || (bits ?? 0) > allBits) return false;
  const list = new BlockList();
  list.addSubnet(network, bits ?? allBits, family);
  return list.check(host, family);
}
