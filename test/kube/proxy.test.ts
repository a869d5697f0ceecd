import fc from "fast-check";
import { expect, test } from "vitest";
import { parseProxy, proxyFromEnvironment } from "../../src/kube/proxy.ts";

const HTTPS_PROXY = "proxy.test:3128";

test.each([
  ["api.corp.test", "", true],
  ["localhost:6443", "", false],
  ["127.0.0.2", "", false],
  ["[::1]", "", false],
  ["api.corp.test", "*", false],
  ["api.corp.test", "a.test, CORP.test", false],
  ["corp.test", "corp.test", false],
  ["corp.test", ".corp.test", true],
  ["api.corp.test", "*.corp.test", false],
  ["mycorp.test", "corp.test", true],
  ["corp.test:6443", "corp.test:6443", false],
  ["corp.test", "corp.test:6443", true],
  ["corp.test", "corp.test:443", false],
  ["10.96.0.1", "10.96.0.0/12", false],
  ["10.112.0.1", "10.96.0.0/12", true],
  ["10.96.0.1", "0.1,10.0.0.0/99", true],
  ["10.96.0.1:6443", "10.96.0.1:6443", false],
  ["[fd00::1]", "fd00::/64", false],
  ["[fd00::1]", "[fd00:0::1]:443", false],
  ["[fd00::1]", "0.0.0.0/0", true],
])("%s with NO_PROXY=%s goes through the proxy: %s", (host, NO_PROXY, isProxied) => {
  const proxy = proxyFromEnvironment(`https://${host}`, { HTTPS_PROXY, NO_PROXY });
  expect(proxy?.href).toBe(isProxied ? "http://proxy.test:3128/" : undefined);
});

test("each scheme has its own variable, in either case", () => {
  expect(proxyFromEnvironment("http://a.test", { HTTPS_PROXY })).toBeUndefined();
  expect(proxyFromEnvironment("http://a.test", { http_proxy: "socks5://b.test" })?.host).toBe("b.test");
});

test("an address that is no proxy's is refused without being quoted", () => {
  expect(() => parseProxy("ftp://me:hunter2@a.test", "proxy-url")).toThrow(
    /^proxy-url is not a proxy's address; [^2]*$/,
  );
});

test("no entry of NO_PROXY throws, or cancels another", () => {
  const entry = fc
    .array(fc.constantFrom(..."*.:/[]%, ", "::", "10.0.0.0", "fe80::1", "8", "999", "test"))
    .map((parts) => parts.join(""));
  const host = fc.constantFrom("a.test", "10.0.0.1", "[fe80::1]");
  const property = fc.property(entry, host, (noise, name) => {
    const NO_PROXY = `${noise},${name.replace(/[[\]]/g, "")}`;
    expect(proxyFromEnvironment(`https://${name}`, { HTTPS_PROXY, NO_PROXY })).toBeUndefined();
  });
  fc.assert(property, { seed: 1, numRuns: 2_000 });
});
