// The members of a cluster.

/** @import { ClusterMember } from "../types.js" */
/** @import { Column } from "./table.js" */
import { h } from "../lib/dom.js";
import { formatCount } from "../lib/format.js";
import { renderBadge, renderCard, renderName } from "./parts.js";
import { renderTable } from "./table.js";

/** @type {Column<ClusterMember>[]} */
const columns = [
  { title: "Member", cell: (member) => renderName(member.address) },
  { title: "Role", cell: (member) => (member.leader ? "Leader" : member.voter ? "Voter" : "Learner") },
  { title: "State", cell: renderState },
  {
    title: "Lag in entries",
    kind: "number",
    cell: ({ lag }) => h("span", { class: !lag && "muted" }, lag === null ? "unknown" : formatCount(lag)),
  },
];

/**
 * @param {ClusterMember[]} members
 * @param {Column<ClusterMember>[]} [extraColumns]
 */
export function renderClusterCard(members, extraColumns = []) {
  const voters = members.filter((member) => member.voter);
  const reachableCount = voters.filter((voter) => voter.running).length;
  const summary = `${reachableCount} of ${voters.length} voters reachable`;
  return renderCard(
    "Cluster",
    renderTable([...columns, ...extraColumns], members, (member) => `${member.address} ${member.voter}`),
    reachableCount < voters.length ? renderBadge(summary, "warn") : h("span", "muted", summary),
  );
}

/** @param {ClusterMember} member */
function renderState({ running, alarm, voter }) {
  if (!running) return renderBadge("unreachable", "bad");
  if (alarm) return renderBadge(alarm, "warn");
  return voter ? renderBadge("running", "good") : renderBadge("catching up");
}
