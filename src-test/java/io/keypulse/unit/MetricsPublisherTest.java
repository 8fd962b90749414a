package io.keypulse.unit;

import static io.keypulse.testbed.Testbed.waitUntil;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.metrics.MetricsPublisher;
import io.keypulse.testbed.Testbed;
import io.micrometer.core.instrument.DistributionSummary;
import io.micrometer.core.instrument.MeterRegistry;
import io.micrometer.core.instrument.Timer;
import io.micrometer.core.instrument.distribution.CountAtBucket;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** The mapping from the engine's status to meters. */
class MetricsPublisherTest {
  private final MeterRegistry registry = new SimpleMeterRegistry();
  private final AtomicInteger pollCount = new AtomicInteger();

  /** Null makes the source throw. */
  private volatile JsonNode status = Testbed.parseJson("{}");

  private volatile boolean isRunning = true;

  @BeforeEach
  void startPublisher() {
    new MetricsPublisher(registry, this::getStatus, () -> 7)
        .startPolling(Duration.ofMillis(5), () -> isRunning);
  }

  @AfterEach
  void stopPublisher() {
    isRunning = false;
  }

  @Test
  void survivesFailingStatus() {
    publish("{'routes': [{'name': 'a', 'delivered': 5}]}");
    assertEquals(5, registry.get("keypulse.delivered").functionCounter().count());
    publish(null);
    waitUntil(
        "a scrape", () -> Double.isNaN(registry.get("keypulse.backlog.events").gauge().value()));
    assertEquals(5, registry.get("keypulse.delivered").functionCounter().count());
    assertEquals(
        7, registry.get("keypulse.dropped").tag("reason", "internal").functionCounter().count());
    publish("{'routes': [{'name': 'a'}, {'name': 'b'}]}");
    assertEquals(2, registry.get("keypulse.route.up").gauges().size());
  }

  @Test
  void unregistersMetersOfRemovedRoute() {
    String histograms =
        "'batchSizes': [{'upperBound': 1, 'count': 1, 'sum': 1}], 'delays': [{'boundMillis': 2,"
            + " 'events': 1, 'totalMillis': 1}]";
    publish("{'routes': [{'name': 'a', %1$s}, {'name': 'b', %1$s}]}".formatted(histograms));
    int meterCount = countMeters("a");
    assertEquals(meterCount, countMeters("b"));
    publish("{'routes': [{'name': 'a', %s}]}".formatted(histograms));
    assertEquals(meterCount, countMeters("a"));
    assertNull(registry.find("keypulse.batch.size").tag("route", "b").summary());
    assertEquals(0, countMeters("b"));
  }

  @Test
  void histogramPreservesCountsAndSumAcrossReset() {
    String template =
        "{'routes': [{'name': 'a', 'batchSizes': [{'upperBound': 1, 'count': %d, 'sum': %1$d},"
            + " {'upperBound': 10, 'count': %d, 'sum': %d}, {'upperBound': null, 'count': %d,"
            + " 'sum': %d}]}]}";
    publish(template.formatted(3, 2, 12, 0, 0));
    publish(template.formatted(4, 2, 12, 1, 500));
    publish(template.formatted(1, 0, 0, 0, 0));
    DistributionSummary summary = registry.get("keypulse.batch.size").tag("route", "a").summary();
    assertEquals(8, summary.count());
    assertEquals(517, summary.totalAmount());
    CountAtBucket[] buckets = summary.takeSnapshot().histogramCounts();
    assertEquals(List.of(1.0, 10.0), Arrays.stream(buckets).map(CountAtBucket::bucket).toList());
  }

  @Test
  void fsyncDurationsAreMicroseconds() {
    publish(
        "{'fsyncDurations': [{'upperBound': 1000, 'count': 4, 'sum': 2000}, {'upperBound': null,"
            + " 'count': 0, 'sum': 0}]}");
    Timer timer = registry.get("keypulse.spool.fsync").timer();
    assertEquals(4, timer.count());
    assertEquals(2, timer.totalTime(TimeUnit.MILLISECONDS));
    assertEquals(1, timer.takeSnapshot().histogramCounts()[0].bucket(TimeUnit.MILLISECONDS));
  }

  @Test
  void configValidFollowsConfigError() {
    publish("{'configError': 'url is invalid'}");
    assertEquals(0, registry.get("keypulse.config.valid").gauge().value());
    publish("{'configError': null}");
    waitUntil(
        "a valid configuration", () -> registry.get("keypulse.config.valid").gauge().value() == 1);
  }

  private JsonNode getStatus(boolean withBacklogs) {
    pollCount.incrementAndGet();
    JsonNode current = status;
    if (current == null) {
      throw new IllegalStateException("the engine has panicked");
    }
    return current;
  }

  /** Returns when a poll has read {@code json} and completed. */
  private void publish(String json) {
    status = json == null ? null : Testbed.parseJson(json);
    int target = pollCount.get() + 2;
    waitUntil("two polls", () -> pollCount.get() >= target);
  }

  /** Without the gauges that this registry derives from a histogram's buckets. */
  private int countMeters(String route) {
    return (int)
        registry.getMeters().stream()
            .filter(meter ->
                route.equals(meter.getId().getTag("route")) && meter.getId().getTag("le") == null)
            .count();
  }
}
