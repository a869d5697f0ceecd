// A bundle of its own, since starting is most of its work.
import { runDiagnosis } from "../diagnose/run.ts";
import { defineWhy } from "../diagnose/why.ts";

await runDiagnosis(defineWhy);
