export interface ControllerUrl {
  secure: boolean;
  /** A name or an address, without brackets. */
  host: string;
  port: number;
  /** `scheme://host:port`, for messages. */
  origin: string;
}

/**
 * Reads controller addresses as `LS_CONTROLLERS` has them: separated by commas, with scheme and port optional.
 * `linstor://` and no scheme mean HTTPS only for a client that has TLS settings.
 */
export function parseControllerUrls(urls: string | readonly string[], hasTls: boolean): ControllerUrl[] {
  const entries = [urls]
    .flat()
    .flatMap((list) => list.split(","))
    .map((entry) => entry.trim())
    .filter(Boolean);
  if (entries.length === 0)
    throw new UrlError("no LINSTOR controller URL is given", "use one like http://linstor:3370");
  return entries.map((entry, index) => parseOne(entry, index + 1, hasTls));
}

export class UrlError extends Error {
  readonly problem: string;
  readonly remedy: string;
  constructor(problem: string, remedy: string) {
    super(`${problem}; ${remedy}`);
    this.problem = problem;
    this.remedy = remedy;
  }
}

function parseOne(entry: string, position: number, hasTls: boolean): ControllerUrl {
  // The text is not repeated in the message, as it may hold a password.
  const invalid = (problem: string, remedy: string) =>
    new UrlError(`LINSTOR controller URL number ${position} ${problem}`, remedy);
  const split = entry.indexOf("://");
  const scheme = split < 0 ? "linstor" : entry.slice(0, split).toLowerCase();
  if (!["http", "https", "linstor", "linstor+ssl"].includes(scheme)) {
    throw invalid("has an unknown scheme", "use http, https, linstor or linstor+ssl");
  }
  // Under a scheme that URL does not know, an explicit port 80 or 443 is kept.
  const text = `linstor://${split < 0 ? entry : entry.slice(split + 3)}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  const isHost = (host: string): boolean => /^([\w.-]+|\[.+\])$/.test(host) && URL.canParse(`http://${host}`);
  if (!url || !isHost(url.hostname) || url.port === "0") {
    throw invalid("has no valid host and port", "write it like http://linstor:3370 or http://[fd00::1]:3370");
  }
  if (url.username || url.password) throw invalid("holds a user name or password", "use a client certificate instead");

  const secure = scheme === "linstor" ? hasTls : scheme !== "http";
  const port = url.port ? Number(url.port) : secure ? 3371 : 3370;
  const origin = `${secure ? "https" : "http"}://${url.hostname}:${port}`;
  return { secure, host: url.hostname.replace(/^\[|\]$/g, ""), port, origin };
}
