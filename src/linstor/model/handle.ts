/** The resource behind a CSI volume handle. The members of a consistency group are `<resource>/<volume number>`. */
export function resourceOfHandle(handle: string): string {
  const end = handle.indexOf("/");
  return end < 0 ? handle : handle.slice(0, end);
}
