package io.keypulse.metrics;

import com.fasterxml.jackson.databind.JsonNode;
import io.micrometer.core.instrument.DistributionSummary;
import io.micrometer.core.instrument.Meter;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Tags;
import io.micrometer.core.instrument.Timer;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.DoubleConsumer;

/**
 * Mirrors one of the engine's histograms. Micrometer accepts no ready-made buckets, so each
 * bucket's new samples are recorded at their mean, which preserves the counts and the sum.
 */
final class Histogram {
  /** Totals since the start, for this bucket alone. The last bucket's bound is infinite. */
  record Bucket(double upperBound, long count, double sum) {}

  final Meter meter;

  private final DoubleConsumer recorder;
  private List<Bucket> recorded = List.of();

  private Histogram(Meter meter, DoubleConsumer recorder) {
    this.meter = meter;
    this.recorder = recorder;
  }

  static List<Bucket> parseBuckets(
      JsonNode array, String boundKey, String countKey, String sumKey) {
    List<Bucket> buckets = new ArrayList<>();
    for (JsonNode bucket : array) {
      double upperBound = bucket.path(boundKey).asDouble(Double.POSITIVE_INFINITY);
      buckets.add(
          new Bucket(upperBound, bucket.get(countKey).asLong(), bucket.get(sumKey).asDouble()));
    }
    return buckets;
  }

  /** The bounds and sums of {@code buckets} are in {@code unit}. */
  static Histogram registerTimer(
      MeterRegistry registry,
      String name,
      String description,
      Tags tags,
      TimeUnit unit,
      List<Bucket> buckets) {
    long nanosPerUnit = unit.toNanos(1);
    Duration[] bounds =
        Arrays.stream(getFiniteBounds(buckets))
            .mapToObj(bound -> Duration.ofNanos(Math.round(bound * nanosPerUnit)))
            .toArray(Duration[]::new);
    Timer timer =
        Timer.builder(name)
            .description(description)
            .tags(tags)
            .serviceLevelObjectives(bounds)
            .register(registry);
    return new Histogram(
        timer, value -> timer.record(Math.round(value * nanosPerUnit), TimeUnit.NANOSECONDS));
  }

  static Histogram registerSummary(
      MeterRegistry registry, String name, String description, Tags tags, List<Bucket> buckets) {
    DistributionSummary summary =
        DistributionSummary.builder(name)
            .description(description)
            .tags(tags)
            .serviceLevelObjectives(getFiniteBounds(buckets))
            .register(registry);
    return new Histogram(summary, summary::record);
  }

  void recordNewSamples(List<Bucket> buckets) {
    boolean isContinuation = isContinuation(buckets);
    for (int index = 0; index < buckets.size(); index++) {
      Bucket bucket = buckets.get(index);
      Bucket previous = isContinuation ? recorded.get(index) : new Bucket(0, 0, 0);
      long newCount = bucket.count() - previous.count();
      double mean = (bucket.sum() - previous.sum()) / newCount;
      // A sum that the engine has rounded must not move samples to another bucket.
      double lowerBound = index == 0 ? 0 : buckets.get(index - 1).upperBound() + 0.001;
      double value = Math.min(bucket.upperBound(), Math.max(lowerBound, mean));
      for (long sample = 0; sample < newCount; sample++) {
        recorder.accept(value);
      }
    }
    recorded = buckets;
  }

  /** False if the totals have restarted at zero, as when a route is removed and added again. */
  private boolean isContinuation(List<Bucket> buckets) {
    if (recorded.size() != buckets.size()) {
      return false;
    }
    for (int index = 0; index < buckets.size(); index++) {
      if (buckets.get(index).count() < recorded.get(index).count()) {
        return false;
      }
    }
    return true;
  }

  private static double[] getFiniteBounds(List<Bucket> buckets) {
    return buckets.stream().mapToDouble(Bucket::upperBound).filter(Double::isFinite).toArray();
  }
}
