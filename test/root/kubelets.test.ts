import { useKubelets } from "../support/kubelets.ts";
import { describeRoot, needs } from "../support/root.ts";
import { installTests } from "./install.ts";
import { statusTests } from "./status.ts";
import { volumeTests } from "./volumes.ts";

// One cluster serves both, because it takes longer to start than most tests take to run.
describeRoot("on real kubelets", needs.kubelets, () => {
  const bed = useKubelets();
  installTests(bed);
  volumeTests(bed);
  statusTests(bed);
});
