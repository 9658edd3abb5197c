// The parts of the management API's responses that the console reads. Used only by the type check.

export type Table = Record<string, unknown>;
export type ResourceId = { vhost: string; name: string };
export type Paged<T> = {
  items: T[];
  page: number;
  page_count: number;
  filtered_count: number;
  total_count: number;
};

/** The argument of every page. `signal` aborts when the user navigates away. */
export type PageContext = { query: URLSearchParams; signal: AbortSignal };

/** `samples` are newest first, and present only if the request has the history parameters. */
export type Details = { rate: number; samples?: { sample: number; timestamp: number }[] };
export type Rates = Record<"publish_details" | "deliver_get_details" | "ack_details", Details>;
export type LengthDetails = Record<`messages_${"ready" | "unacknowledged" | "delayed"}_details`, Details>;
export type MessageCounts = {
  messages_ready: number;
  messages_unacknowledged: number;
  messages_delayed: number;
};

export interface Finding {
  kind: string;
  severity: "critical" | "warning" | "info";
  label: string;
  /** Null for a finding about the broker, as is `queue`. */
  vhost: string | null;
  queue: string | null;
  cause: string;
  remedy: string;
}

export interface Overview {
  product_version: string;
  cluster_name: string;
  node: string;
  uptime: number;
  findings: Finding[];
  object_totals: Record<"connections" | "consumers" | "queues" | "attention_queues", number>;
  queue_totals: LengthDetails & MessageCounts;
  message_stats: Rates & { drop_unroutable?: number };
}

export interface ClusterMember {
  address: string;
  leader: boolean;
  voter: boolean;
  running: boolean;
  lag: number | null;
  alarm: string | null;
}

/** A member that does not answer lacks the figures. */
export interface NodeInfo extends Partial<ClusterMember> {
  name: string;
  uptime: number;
  mem_used: number;
  mem_limit: number;
  disk_free: number;
  disk_free_limit: number;
}

/** The subset of a queue's fields that list views request. */
export interface QueueRow extends ResourceId, MessageCounts {
  consumers: number;
  type: "classic" | "quorum" | "stream";
  messages_held: number;
  findings: Finding[];
  oldest_message_age: number | null;
  message_stats: Rates;
}

export interface Queue extends LengthDetails, QueueRow {
  paused: boolean;
  message_stats: QueueRow["message_stats"] & Record<"publish" | "deliver_get", number>;
  durable: boolean;
  auto_delete: boolean;
  exclusive: boolean;
  policy: string | null;
  operator_policy: string | null;
  policy_conflicts: string[];
  arguments: Table;
  effective_arguments: Table;
  message_bytes_ready: number;
  consumer_details: Consumer[];
  stream: Stream | null;
  access: QueueAccess;
}

export interface Stream {
  first_offset: number;
  next_offset: number;
  segments: number;
  named_consumers: NamedConsumer[];
}

export type NamedConsumer = { name: string; next_offset: number; lag: number };

export interface Consumer {
  consumer_tag: string;
  channel_details: { name: string; connection_name: string; user: string };
  ack_required: boolean;
  active: boolean;
  hung: boolean;
  lag: number | null;
  prefetch_count: number;
  messages_unacknowledged: number;
}

export interface Exchange extends ResourceId {
  type: string;
  durable: boolean;
  auto_delete: boolean;
  internal: boolean;
  arguments: Table;
  /** Absent from list responses. */
  alternate_exchange?: string | null;
  /** Absent from list responses. */
  access?: Record<AccessKind, boolean>;
}

export interface Binding {
  vhost: string;
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  arguments: Table;
  properties_key: string;
  access: { delete: boolean };
}

export interface Connection extends ResourceId {
  user: string;
  protocol: string;
  state: string;
  ssl: boolean;
  channels: number;
  connected_at: number;
  messages_unacknowledged: number;
  unacked_by_queue: { queue: string; messages: number }[];
  client_properties: Table;
}

export interface Channel {
  number: number;
  consumer_count: number;
  prefetch_count: number;
  messages_unacknowledged: number;
  messages_unconfirmed: number;
}

export interface Message {
  handle: string;
  state: "ready" | "delayed" | "unacked" | "held";
  exchange: string;
  routing_key: string;
  delivery_count: number;
  hold_reason: string | null;
  enqueued_at: number;
  due_at: number | null;
  properties: Table & { headers?: Table };
  payload: string;
  payload_encoding: "string" | "base64";
  payload_bytes: number;
  truncated: boolean;
}

export type PeekPage = { messages: Message[]; next: string | null; scanned: number };
/** By the name of the limit. A negative value means no limit. */
export type Limits = Record<string, number>;
export type User = { name: string; tags: string[]; limits: Limits };
export type TopicPermission = Record<"user" | "vhost" | "exchange" | "write" | "read", string>;
export type Permission = Record<"user" | "vhost" | "configure" | "write" | "read", string>;

export type Role = "management" | "policymaker" | "monitoring" | "administrator";
export type AccessKind = "configure" | "write" | "read";
export type VhostAccess = {
  name: string;
  permission: Record<AccessKind, string> | null;
  manage_policies: boolean;
};
export type Access = { name: string; roles: Role[]; vhosts: VhostAccess[] };
export type QueueAccess = Record<"configure" | "read" | "publish" | "redrive", boolean>;

export interface Vhost {
  name: string;
  description: string;
  tags: string[];
  default_queue_type: string;
  protected_from_deletion: boolean;
  messages: number;
}

export interface Schedule
  extends
    ResourceId,
    Pick<Message, "exchange" | "routing_key" | "properties" | "payload" | "payload_encoding"> {
  cron: string;
  timezone: string;
  user: string | null;
  last_tick: string | null;
  next_tick: string | null;
  last_error: string | null;
  access: { configure: boolean };
}

export type Policy = ResourceId & {
  pattern: string;
  "apply-to": string;
  priority: number;
  definition: Table;
};

type ShovelEnd = "src" | "dest";
export interface Shovel
  extends
    ResourceId,
    Record<`${ShovelEnd}_uri`, string>,
    Partial<Record<`${ShovelEnd}_${"queue" | "exchange" | "exchange_key"}`, string>> {
  state: "starting" | "running" | "terminated" | "paused";
  blocked_status?: "running" | "blocked";
  reason?: string;
  forwarded: number;
  pending: number;
}

export type ImportReport = { counts: Record<string, number>; notes: string[]; refusals: string[] };

/** One node's view. A standalone broker has no `address`. */
export interface ClusterStatus {
  address: string | null;
  leader: string | null;
  term: number;
  state: string;
  ready: boolean;
  members: (Omit<ClusterMember, "leader" | "running"> & { reachable: boolean })[];
}

declare global {
  interface JSON {
    rawJSON(text: string): unknown;
  }
}
