package io.keypulse.metrics;

/**
 * The counters and gauges. Prometheus writes dots as underscores, and appends {@code _total} to a
 * counter.
 */
enum Metric {
  EVENTS("events", Kind.COUNTER, "Events that the spool has accepted"),
  DELIVERED("delivered", Kind.COUNTER, "Events that the destination has acknowledged"),
  RETRIED("retried", Kind.COUNTER, "Events that were sent again after a failure"),
  DEAD_LETTERED("dead.lettered", Kind.COUNTER, "Events that have become dead letters"),
  UNROUTABLE("unwanted", Kind.COUNTER, "Unroutable events that were discarded"),
  REJECTED("refused", Kind.COUNTER, "Events whose transaction was rejected"),
  DROPPED("dropped", Kind.COUNTER, "Events that will never be delivered"),
  ROUTE_UP("route.up", Kind.GAUGE, "0 while the route or one of its partitions is failing"),
  BACKLOG_EVENTS("backlog.events", Kind.DISK_GAUGE, "Undelivered events"),
  BACKLOG_BYTES(
      "backlog.bytes", Kind.DISK_GAUGE, "The size of the undelivered events in the spool"),
  BACKLOG_AGE("backlog.age.seconds", Kind.DISK_GAUGE, "The age of the oldest undelivered event"),
  DEAD_LETTERS("dead.letters", Kind.GAUGE, "Dead letters in the spool"),
  SPOOL_USED("spool.used.bytes", Kind.GAUGE, "The size of the spool, without retained events"),
  SPOOL_CAPACITY("spool.capacity.bytes", Kind.GAUGE, "The size at which the spool is full"),
  SPOOL_RETAINED("spool.kept.bytes", Kind.DISK_GAUGE, "The size of the events retained for replay"),
  SPOOL_CORRUPT("spool.damaged.segments", Kind.COUNTER, "Corrupt or missing segments of the spool"),
  CONFIG_VALID("config.valid", Kind.GAUGE, "0 while the last configuration reload has failed");

  enum Kind {
    COUNTER,
    GAUGE,
    /** A gauge that needs the backlogs to be counted, which reads the disk. */
    DISK_GAUGE
  }

  final String id;
  final Kind kind;
  final String description;

  Metric(String id, Kind kind, String description) {
    this.id = "keypulse." + id;
    this.kind = kind;
    this.description = description;
  }
}
