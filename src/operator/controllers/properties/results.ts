import type { ConditionResult } from "../../../kube/model/conditions.ts";
import { perTerm } from "../../manager/context.ts";

export type PropertiesResult = { version: string; configured: ConditionResult; linstorID?: string | undefined };

export const propertiesResult = perTerm((): { current?: PropertiesResult | undefined } => ({}));
