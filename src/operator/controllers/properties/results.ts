import type { Finding } from "../../../kube/model/conditions.ts";
import { perTerm } from "../../manager/context.ts";

export type PropertiesResult = { version: string; configured: Finding; linstorID?: string | undefined };

export const propertiesResult = perTerm((): { current?: PropertiesResult | undefined } => ({}));
