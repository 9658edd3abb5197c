// How the console requests and colours the findings of the broker's diagnosis.

/** The fields of a queue that a list row requires. */
export const QUEUE_COLUMNS =
  "name,vhost,type,consumers,findings,oldest_message_age,message_stats," +
  "messages_ready,messages_unacknowledged,messages_delayed,messages_held";

/** The style of each severity. */
export const SEVERITY_STYLES = /** @type {const} */ ({ critical: "bad", warning: "warn", info: "plain" });
