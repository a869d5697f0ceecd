/** The version that an image's tag names. */

export function tagOf(image: string | undefined): string | undefined {
  return /:([\w.-]+)(?:@.*)?$/.exec(image?.replace(/^.*\//, "").replace(/^[^:]*@.*/, "") ?? "")?.[1];
}

/** `1.35.3` for `v1.35.3` and `1.35.3-rc.1`. Undefined for a text such as `latest`. */
export function releaseOf(text: string | undefined): string | undefined {
  return /^v?(\d+\.\d+\.\d+)/.exec(text ?? "")?.[1];
}

export function imageRelease(image: string | undefined): string | undefined {
  return releaseOf(tagOf(image));
}

export function isOlder(release: string, than: string): boolean {
  return release.localeCompare(than, "en", { numeric: true }) < 0;
}
