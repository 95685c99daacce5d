/** Who talks to whom, reduced until it can be read. */
import type { Host, Link } from "../api/types";
import { list } from "../format";

const MOST_SINGLE = 24;
const MOST_NODES = 40;
const MOST_LINES = 48;

/** One host or, in a large fleet, all the hosts that run the same services and are not skewed. */
export interface MapNode {
  id: string;
  hosts: Host[];
  grouped: boolean;
}

/** All that passed between two nodes, pointing the way that most calls go. */
export interface MapLine {
  from: string;
  to: string;
  calls: number;
  edges: number;
  violations: number;
}

export interface Graph {
  nodes: MapNode[];
  lines: MapLine[];
  /** Whether some nodes or lines were left out. */
  partial: boolean;
}

export function graphOf(hosts: Host[], links: Link[]): Graph {
  const talking = new Set(links.flatMap((link) => [link.cause_host, link.host]));
  const groups = new Map<string, MapNode>();
  const ids = new Map<string, string>();
  for (const host of hosts.filter((host) => talking.has(host.host))) {
    const alone = talking.size <= MOST_SINGLE || host.status === "skewed";
    const id = alone ? `host ${host.host}` : `services ${list(host.services, 99)}`;
    const node = groups.get(id) ?? { id, hosts: [], grouped: !alone };
    node.hosts.push(host);
    groups.set(id, node);
    ids.set(host.host, id);
  }

  const pairs = new Map<string, MapLine>();
  for (const link of links) {
    const [cause, effect] = [ids.get(link.cause_host), ids.get(link.host)];
    if (!cause || !effect || cause === effect) continue;
    const [from, to] = [cause, effect].sort();
    const key = JSON.stringify([from, to]);
    const line = pairs.get(key) ?? { from, to, calls: 0, edges: 0, violations: 0 };
    line.calls += from === cause ? link.calls : -link.calls;
    line.edges += link.edges;
    line.violations += link.violations;
    pairs.set(key, line);
  }

  // Contradicted lines come first, then the busiest, for as long as there is room.
  const kept = new Set<string>();
  const lines: MapLine[] = [];
  const ranked = [...pairs.values()].sort(
    (a, b) => b.violations - a.violations || b.edges - a.edges,
  );
  for (const line of ranked) {
    const added = [line.from, line.to].filter((id) => !kept.has(id));
    if (lines.length === MOST_LINES || kept.size + added.length > MOST_NODES) continue;
    for (const id of added) kept.add(id);
    lines.push(line.calls < 0 ? { ...line, from: line.to, to: line.from } : line);
  }
  // A fixed order keeps the picture still while the counts change.
  return {
    nodes: [...groups.values()]
      .filter(({ id }) => kept.has(id))
      .sort((a, b) => (a.id < b.id ? -1 : 1)),
    lines: lines.sort((a, b) => (a.from + a.to < b.from + b.to ? -1 : 1)),
    partial: lines.length < pairs.size,
  };
}
