/** Arguments for lvcreate with which no volume can be made. */
import { nearest } from "../../kube/model/suggest.ts";
import { quote } from "../problem.ts";

const words = (text: string): string[] => text.split(/\s+/);

const WITH_VALUE =
  words(`-A -C -I -M -R -W -Z -a -c -i -j -k -m -p -r --activate --addtag --alloc --autobackup --cachedevice
--cachemode --cachepolicy --cachepool --cachesettings --cachesize --cachevol --chunksize --commandprofile --compression --config
--contiguous --deduplication --devices --devicesfile --discards --errorwhenfull --maxrecoveryrate --metadataprofile
--minrecoveryrate --mirrorlog --mirrors --monitor --permission --poolmetadatasize --profile --raidintegrity
--raidintegrityblocksize --raidintegritymode --readahead --regionsize --setactivationskip --setautoactivation --stripes
--stripesize --type --vdopool --vdosettings --wipesignatures --zero`);
const WITHOUT_VALUE = words(
  "--cache --ignoreactivationskip --ignoremonitoring --nosync --noudevsync --quiet --vdo --verbose --yes",
);
const SET_BY_ZEA = words("-L -l -n --extents --name --size");

/** The first mistake, with its remedy. An option that is merely unknown passes, since a newer LVM may have it. */
export function optionMistake(options: readonly string[]): string | undefined {
  for (let at = 0; at < options.length; at++) {
    const item = options[at] ?? "";
    if (/^[\u2010-\u2015\u2212]/.test(item)) return `${quote(item)} starts with a typographic dash; write - or --`;
    if (/^-[^=]*\s/.test(item)) {
      return `lvcreate would get ${quote(item)} as one argument; write ${words(item.trim()).map(quote).join(", ")}`;
    }
    const bare = `--${item.split(/[=\s]/)[0]}`;
    if (WITH_VALUE.includes(bare) || WITHOUT_VALUE.includes(bare))
      return `${quote(item)} lacks its dashes; write --${item}`;

    // LVM passes over hyphens within a name, and takes its beginning for the whole.
    const name = item.startsWith("--") ? `--${item.split("=")[0]?.replaceAll("-", "")}` : item.slice(0, 2);
    if (SET_BY_ZEA.includes(name)) return `Zea gives each volume its name and size; remove ${quote(item)}`;
    const known = [...WITH_VALUE, ...WITHOUT_VALUE].filter((one) => one.startsWith("--"));
    const meant =
      name.startsWith("--") &&
      !known.some((one) => one.startsWith(name)) &&
      nearest(
        name.slice(2),
        known.map((one) => one.slice(2)),
      );
    if (meant) return `lvcreate has no option ${quote(name)}; did you mean --${meant}?`;
    if (name === "--mirror" || name === "--stripe")
      return `lvcreate has no option ${quote(name)}; did you mean ${name}s?`;
    const wantsValue = WITH_VALUE.includes(name) && (name.startsWith("--") ? !item.includes("=") : item === name);
    if (wantsValue && (options[++at] ?? "-").startsWith("-")) return `${quote(item)} has no value; add one after it`;
  }
  return undefined;
}
