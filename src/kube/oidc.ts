/** A kubeconfig's `auth-provider: oidc`: an ID token that is renewed with a refresh token. */
import { messageOf } from "../runtime/errors.ts";
import type { Credentials, Login } from "./access.ts";
import { basicAuthorization } from "./dial.ts";
import { isRecord } from "./model/object.ts";
import { type Environment, proxyFromEnvironment } from "./proxy.ts";
import { type Request, Transport } from "./transport.ts";

type Settings = Record<string, unknown>;

export type OidcUser = {
  /** The provider's `config`, as the file has it now. kubectl may have renewed the tokens meanwhile. */
  read(): Promise<Settings>;
  /** An issuer may take each refresh token only once, so kubectl would be logged out without the new one. */
  save(tokens: Settings): Promise<void>;
  ca(): Promise<Credentials["tls"]["ca"]>;
};

const EARLY_MS = 10_000;

export function oidcLogin(user: OidcUser, env: Environment): () => Promise<Login> {
  /** Tokens that could not be saved, as in a mounted Secret, and the refresh token that the file still has. */
  let unsaved: { tokens: Settings; replaces: unknown } | undefined;

  async function ask(address: string, request: Partial<Request>, authorization?: string): Promise<Settings> {
    const { origin, pathname, searchParams } = new URL(address);
    const credentials = { tls: { ca: await user.ca() }, headers: { ...(authorization && { authorization }) } };
    const proxy = proxyFromEnvironment(origin, env);
    const transport = new Transport({ server: origin, proxy, credentials: async () => credentials });
    try {
      const query = Object.fromEntries(searchParams);
      const answer = parsed((await transport.send({ method: "GET", path: pathname, query, ...request })).text);
      if (answer) return answer;
      throw new Error(`${origin}${pathname} did not answer with JSON`);
    } finally {
      transport.close();
    }
  }

  async function renew(settings: Settings): Promise<Settings> {
    const field = (name: string): string => {
      if (settings[name]) return String(settings[name]);
      throw new Error(`the kubeconfig has no ${name}`);
    };
    const form = { grant_type: "refresh_token", refresh_token: field("refresh-token") };
    const [id, secret] = [field("client-id"), String(settings["client-secret"] ?? "")];
    const issuer = await ask(`${field("idp-issuer-url").replace(/\/$/, "")}/.well-known/openid-configuration`, {});
    const post = (fields: Record<string, string>, authorization?: string): Promise<Settings> => {
      const body = new URLSearchParams({ ...form, ...fields });
      const contentType = "application/x-www-form-urlencoded";
      return ask(String(issuer.token_endpoint), { method: "POST", body, contentType }, authorization);
    };
    // Issuers differ in where they want the client's secret, and do not say so reliably.
    const granted = await post({}, basicAuthorization(encodeURIComponent(id), encodeURIComponent(secret))).catch(() =>
      post({ client_id: id, ...(secret && { client_secret: secret }) }),
    );
    if (typeof granted.id_token !== "string") throw new Error("the issuer gave no id_token");
    return { "id-token": granted.id_token, "refresh-token": granted.refresh_token || form.refresh_token };
  }

  return async () => {
    const stored = await user.read();
    const settings = { ...stored, ...(unsaved?.replaces === stored["refresh-token"] && unsaved?.tokens) };
    const present = loginWith(settings);
    if (present.expiresAt > Date.now()) return present;
    const tokens = await renew(settings).catch((error: unknown) => {
      throw new Error(`the OIDC token has expired, and cannot be renewed (${messageOf(error)}); log in again`);
    });
    await user.save(tokens).catch(() => {
      unsaved = { tokens, replaces: stored["refresh-token"] };
    });
    return loginWith(tokens);
  };
}

function loginWith(settings: Settings): Login {
  const token = String(settings["id-token"] ?? "");
  const claims = parsed(Buffer.from(token.split(".")[1] ?? "", "base64url").toString());
  return { token, expiresAt: Number(claims?.exp ?? 0) * 1000 - EARLY_MS };
}

/** The error of JSON.parse would quote the text. */
function parsed(text: string): Settings | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isRecord(value) ? value : undefined;
  } catch {
    return undefined;
  }
}
