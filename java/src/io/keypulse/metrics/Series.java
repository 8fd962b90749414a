package io.keypulse.metrics;

import com.fasterxml.jackson.databind.JsonNode;
import io.micrometer.core.instrument.Tags;
import java.util.HashMap;
import java.util.Map;

/** One time series of a counter or gauge. */
record Series(Metric metric, Tags tags) {
  /** Maps the engine's status to the value of each series. */
  static Map<Series, Double> extractValues(JsonNode status) {
    Map<Series, Double> values = new HashMap<>();
    putValue(values, Metric.SPOOL_USED, Tags.empty(), status.path("usedBytes"));
    putValue(values, Metric.SPOOL_CAPACITY, Tags.empty(), status.path("capacityBytes"));
    putValue(values, Metric.SPOOL_RETAINED, Tags.empty(), status.at("/kept/bytes"));
    putValue(values, Metric.SPOOL_CORRUPT, Tags.empty(), status.path("damagedSegments"));
    boolean isConfigValid = !status.hasNonNull("configError");
    values.put(new Series(Metric.CONFIG_VALID, Tags.empty()), isConfigValid ? 1.0 : 0.0);
    for (JsonNode events : status.path("events")) {
      String realm = events.get("realm").asText();
      Tags tags = Tags.of("realm", realm, "type", events.get("type").asText());
      putValue(values, Metric.EVENTS, tags, events.path("count"));
    }
    for (JsonNode route : status.path("routes")) {
      putRouteValues(values, route);
    }
    return values;
  }

  private static void putRouteValues(Map<Series, Double> values, JsonNode route) {
    Tags tags = Tags.of("route", route.get("name").asText());
    putValue(values, Metric.DELIVERED, tags, route.path("delivered"));
    putValue(values, Metric.RETRIED, tags, route.path("retried"));
    putValue(values, Metric.DEAD_LETTERED, tags, route.path("deadLettered"));
    putValue(values, Metric.UNROUTABLE, tags, route.path("unwanted"));
    putValue(values, Metric.REJECTED, tags, route.path("refused"));
    putValue(values, Metric.DROPPED, tags.and("reason", "oldest"), route.path("dropped"));
    putValue(values, Metric.DROPPED, tags.and("reason", "unwritten"), route.path("unwritten"));
    putValue(values, Metric.DROPPED, tags.and("reason", "skipped"), route.path("skipped"));
    putValue(values, Metric.BACKLOG_EVENTS, tags, route.at("/backlog/events"));
    putValue(values, Metric.BACKLOG_BYTES, tags, route.at("/backlog/bytes"));
    putValue(values, Metric.DEAD_LETTERS, tags, route.path("deadLetters"));
    long now = System.currentTimeMillis();
    long ageMillis = Math.max(0, now - route.at("/backlog/since").asLong(now));
    values.put(new Series(Metric.BACKLOG_AGE, tags), ageMillis / 1000.0);
    boolean isFailing = route.path("state").asText().equals("failing");
    values.put(new Series(Metric.ROUTE_UP, tags), isFailing ? 0.0 : 1.0);
  }

  private static void putValue(
      Map<Series, Double> values, Metric metric, Tags tags, JsonNode value) {
    values.put(new Series(metric, tags), value.asDouble());
  }
}
