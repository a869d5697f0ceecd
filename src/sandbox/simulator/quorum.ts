/** LINSTOR's choice of a quorum setting, and DRBD's count. It shares no code with the guards, so that it can test them. */
import { type DefinitionRecord, isDiskful, type Props, type ReplicaRecord } from "./records.ts";

const QUORUM = "DrbdOptions/Resource/quorum";
const SET_BY = "Internal/Drbd/QuorumSetBy";

/** What a person has set: on the volume, its group or the controller. */
export function chosenQuorum(definition: DefinitionRecord, controller: Props): string | undefined {
  return definition.ownQuorum ?? definition.group.props.get(QUORUM) ?? controller.get(QUORUM);
}

/** Notes a setting among the properties that a person gives a volume, or takes from it. */
export function noteOwnQuorum(
  definition: DefinitionRecord,
  given: Record<string, string | null>,
  deleted: string[] = [],
): void {
  definition.ownQuorum = given[QUORUM] ?? (deleted.includes(QUORUM) ? undefined : definition.ownQuorum);
  if (definition.ownQuorum) definition.props.set(SET_BY, "user");
  else definition.props.delete(SET_BY);
}

/** Left to itself, LINSTOR turns quorum on for three disks, or for two and any diskless node. */
export function adjustQuorum(definition: DefinitionRecord, controller: Props): void {
  const members = definition.replicas.filter(
    ({ drbd, flags }) => drbd && !flags.has("INACTIVE") && !flags.has("DELETE"),
  );
  const feasible = members.filter(isDiskful).length >= 2 && members.length >= 3;
  definition.props.set(QUORUM, chosenQuorum(definition, controller) ?? (feasible ? "majority" : "off"));
}

/**
 * Whether a replica has quorum by its own count. `reached` holds it and its peers. If it has quorum so far, `lastSeen`
 * holds the replicas that it could then reach by any path; those that it could not are known to have none. So are the
 * `lostVoters`, until it has lost quorum once.
 */
export function countVotes(
  { props }: DefinitionRecord,
  members: ReplicaRecord[],
  reached: ReplicaRecord[],
  lastSeen: ReplicaRecord[] | undefined,
  lostVoters = 0,
): boolean {
  const setting = props.get(QUORUM) ?? "off";
  if (setting === "off") return true;
  const quorumAt = (voters: number): number =>
    setting === "majority" ? Math.floor(voters / 2) + 1 : setting === "all" ? voters : Number(setting);
  const disks = members.filter(isDiskful);
  const missing = disks.filter((one) => !reached.includes(one));
  const present = disks.length - missing.length;
  const shutOut = lastSeen && missing.length < quorumAt(disks.length) && !missing.some((one) => lastSeen.includes(one));
  const voters = shutOut ? present : disks.length + (lastSeen ? 0 : lostVoters);
  if (present >= quorumAt(voters)) return true;
  const tieBreakers = members.filter((one) => !isDiskful(one) && !one.drbd?.client);
  const backed = 2 * tieBreakers.filter((one) => reached.includes(one)).length > tieBreakers.length;
  return lastSeen !== undefined && voters > 0 && voters % 2 === 0 && present === quorumAt(voters) - 1 && backed;
}
