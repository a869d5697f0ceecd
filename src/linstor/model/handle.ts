/** The resource behind a CSI volume handle. The members of a consistency group are `<resource>/<volume number>`. */
export const resourceOfHandle = (handle: string): string => handle.split("/")[0] ?? handle;
