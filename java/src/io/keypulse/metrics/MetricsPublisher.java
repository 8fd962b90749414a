package io.keypulse.metrics;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.bridge.Engine;
import io.keypulse.metrics.Histogram.Bucket;
import io.keypulse.util.Log;
import io.keypulse.util.Threads;
import io.micrometer.core.instrument.FunctionCounter;
import io.micrometer.core.instrument.Gauge;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Metrics;
import io.micrometer.core.instrument.Tags;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.LongSupplier;

/**
 * Publishes the engine's status on Keycloak's {@code /metrics}. Only this package refers to
 * Micrometer, so that it is loaded only when metrics are enabled.
 *
 * <p>One thread registers and removes meters and feeds the histograms. Counters and gauges are read
 * during a scrape, under this object's lock, which is never held while the registry is changed.
 */
public final class MetricsPublisher {
  /** The engine's status as JSON. */
  public interface StatusSource {
    JsonNode getStatus(boolean withBacklogs);
  }

  private static final Duration POLL_INTERVAL = Duration.ofSeconds(1);

  /** The meters of one scrape share one status. */
  private static final long CACHE_NANOS = TimeUnit.MILLISECONDS.toNanos(250);

  private static final String DELIVERY = "keypulse.delivery";
  private static final String BATCH_SIZE = "keypulse.batch.size";
  private static final String FSYNC = "keypulse.spool.fsync";

  private record HistogramId(String name, Tags tags) {}

  private final MeterRegistry registry;
  private final StatusSource source;
  private final LongSupplier lostEventCount;
  private final Map<Series, Meter> meters = new ConcurrentHashMap<>();
  private final Map<HistogramId, Histogram> histograms = new HashMap<>();
  private Map<Series, Double> cachedValues = Map.of();
  private long cacheExpiryNanos = System.nanoTime();

  public MetricsPublisher(
      MeterRegistry registry, StatusSource source, LongSupplier lostEventCount) {
    this.registry = registry;
    this.source = source;
    this.lostEventCount = lostEventCount;
  }

  public static void start(Engine engine) {
    new MetricsPublisher(Metrics.globalRegistry, engine::getStatus, engine::getLostEventCount)
        .startPolling(POLL_INTERVAL, engine::isRunning);
  }

  /** Micrometer refers to this object weakly, and the polling thread keeps it alive. */
  public void startPolling(Duration interval, BooleanSupplier shouldRun) {
    // Counted in Java, since the engine may be what has failed, and so without a route.
    FunctionCounter.builder(Metric.DROPPED.id, lostEventCount, LongSupplier::getAsLong)
        .description(Metric.DROPPED.description)
        .tags("route", "(unknown)", "reason", "internal")
        .register(registry);
    Threads.startPeriodic("keypulse-metrics", interval, shouldRun, this::pollStatus);
  }

  private void pollStatus() {
    JsonNode status = source.getStatus(false);
    updateMeters(Series.extractValues(status).keySet());
    updateHistograms(status);
  }

  private void updateMeters(Set<Series> current) {
    for (Series series : List.copyOf(meters.keySet())) {
      if (!current.contains(series)) {
        registry.remove(meters.remove(series));
      }
    }
    for (Series series : current) {
      if (!meters.containsKey(series)) {
        meters.put(series, registerMeter(series));
      }
    }
  }

  private Meter registerMeter(Series series) {
    Metric metric = series.metric();
    if (metric.kind == Metric.Kind.COUNTER) {
      return FunctionCounter.builder(metric.id, this, publisher -> publisher.getValue(series))
          .description(metric.description)
          .tags(series.tags())
          .register(registry);
    }
    return Gauge.builder(metric.id, this, publisher -> publisher.getValue(series))
        .description(metric.description)
        .tags(series.tags())
        .register(registry);
  }

  private void updateHistograms(JsonNode status) {
    Map<HistogramId, List<Bucket>> current = new HashMap<>();
    current.put(new HistogramId(FSYNC, Tags.empty()), parseBuckets(status.path("fsyncDurations")));
    for (JsonNode route : status.path("routes")) {
      Tags tags = Tags.of("route", route.get("name").asText());
      current.put(new HistogramId(BATCH_SIZE, tags), parseBuckets(route.path("batchSizes")));
      current.put(
          new HistogramId(DELIVERY, tags),
          Histogram.parseBuckets(route.path("delays"), "boundMillis", "events", "totalMillis"));
    }
    current.values().removeIf(List::isEmpty);
    for (HistogramId id : List.copyOf(histograms.keySet())) {
      if (!current.containsKey(id)) {
        registry.remove(histograms.remove(id).meter);
      }
    }
    current.forEach((id, buckets) ->
        histograms
            .computeIfAbsent(id, absent -> registerHistogram(id, buckets))
            .recordNewSamples(buckets));
  }

  private static List<Bucket> parseBuckets(JsonNode array) {
    return Histogram.parseBuckets(array, "upperBound", "count", "sum");
  }

  private Histogram registerHistogram(HistogramId id, List<Bucket> buckets) {
    return switch (id.name()) {
      case DELIVERY ->
          Histogram.registerTimer(
              registry,
              DELIVERY,
              "The time from an event to its acknowledgement",
              id.tags(),
              TimeUnit.MILLISECONDS,
              buckets);
      case FSYNC ->
          Histogram.registerTimer(
              registry,
              FSYNC,
              "The duration of an fsync of the spool",
              id.tags(),
              TimeUnit.MICROSECONDS,
              buckets);
      default ->
          Histogram.registerSummary(
              registry, BATCH_SIZE, "The number of events in a batch", id.tags(), buckets);
    };
  }

  private synchronized double getValue(Series series) {
    if (System.nanoTime() - cacheExpiryNanos >= 0) {
      cachedValues = readValues();
      cacheExpiryNanos = System.nanoTime() + CACHE_NANOS;
    }
    return cachedValues.getOrDefault(series, 0.0);
  }

  /** Never throws, since that would fail the scrape of all of Keycloak's metrics. */
  private Map<Series, Double> readValues() {
    Map<Series, Double> values = new HashMap<>(cachedValues);
    // A counter whose route has just been removed keeps its value until it is unregistered.
    values.keySet().retainAll(meters.keySet());
    if (!tryReadInto(values, true)) {
      tryReadInto(values, false);
      values.replaceAll(
          (series, value) -> series.metric().kind == Metric.Kind.DISK_GAUGE ? Double.NaN : value);
    }
    return values;
  }

  private boolean tryReadInto(Map<Series, Double> values, boolean withBacklogs) {
    try {
      values.putAll(Series.extractValues(source.getStatus(withBacklogs)));
      return true;
    } catch (RuntimeException error) {
      Log.LOG.debugf(error, "Cannot read the engine's status (with_backlogs=%s)", withBacklogs);
      return false;
    }
  }
}
