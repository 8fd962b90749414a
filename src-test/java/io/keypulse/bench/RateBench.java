package io.keypulse.bench;

import io.keypulse.bench.BenchmarkRunner.Sample;
import io.keypulse.bench.Senders.BlockingJava;
import io.keypulse.bench.Senders.Keypulse;
import io.keypulse.bench.Senders.PulsarJava;
import io.keypulse.bench.Senders.Sender;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Testbed;
import java.util.List;
import java.util.Random;
import java.util.function.DoubleSupplier;
import java.util.function.Function;
import java.util.function.IntFunction;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.keycloak.events.Event;
import org.keycloak.events.EventType;
import org.keycloak.events.admin.OperationType;
import org.keycloak.events.admin.ResourceType;

/** Events per second into Pulsar. */
final class RateBench {
  static final int THREADS = 2;

  private static final String RATE = "events/s";
  private static final List<EventType> TYPES =
      List.of(EventType.LOGIN, EventType.CODE_TO_TOKEN, EventType.REFRESH_TOKEN);

  private final BenchmarkRunner runner;
  private final Pulsar pulsar;
  private final List<Event> defaultEvents = createEvents(1, 10_000);

  /** What to send, and to a topic of how many partitions. */
  private record Load(List<?> events, int count, int threads, int partitions) {}

  RateBench(BenchmarkRunner runner, Pulsar pulsar) {
    this.runner = runner;
    this.pulsar = pulsar;
  }

  static List<Event> createEvents(int realms, int users) {
    Random random = new Random(1);
    IntFunction<Event> event =
        i ->
            Events.createEvent(
                TYPES.get(random.nextInt(TYPES.size())),
                "r" + i % realms,
                Events.createUserId(random.nextInt(users)),
                random);
    return IntStream.range(0, Math.max(100_000, users / 2)).mapToObj(event).toList();
  }

  void runLive() {
    Load load = new Load(defaultEvents, 1_000_000, THREADS, 0);
    List<Sample> rates =
        BenchmarkRunner.runRounds(
            BenchmarkRunner.ROUNDS,
            createRound(load, createKeypulse("")),
            createRound(load, createJavaSender(PulsarJava::tuned)),
            createRound(
                new Load(defaultEvents, 200_000, THREADS, 0),
                createJavaSender(PulsarJava::keySafe)),
            createRound(
                new Load(defaultEvents, 20_000, THREADS, 0),
                topic -> new BlockingJava(pulsar.url, topic)),
            () -> measureDrainRate(1_000_000));
    runner.addThroughputRow("live-vs-tuned", RATE, 2.0, rates.get(0), rates.get(1));
    runner.addThroughputRow("live-vs-key-safe", RATE, 10.0, rates.get(0), rates.get(2));
    runner.addThroughputRow("live-vs-blocking", RATE, 100.0, rates.get(0), rates.get(3));
    runner.addThroughputRow("drain-vs-tuned", RATE, 2.5, rates.get(4), rates.get(1));
  }

  /** Where a batch of the Java client has mixed keys, so has ours: one lane. */
  void runPulsarOptions() {
    Load load = new Load(defaultEvents, 600_000, THREADS, 0);
    Function<String, Sender> javaWithTls =
        topic ->
            new PulsarJava(
                PulsarClient.builder()
                    .serviceUrl(pulsar.tlsUrl)
                    // It would look for "localhost" in a certificate that is for 127.0.0.1.
                    .enableTlsHostnameVerification(false)
                    .tlsTrustCertsFilePath(Pki.getPath("ca.pem")),
                topic,
                PulsarJava::tuned);
    compareRates(
        "tls",
        1.0,
        load,
        createKeypulse(
            "lanes=1\nurl=" + pulsar.tlsUrl + "\ntls-trust-store=" + Pki.getPath("ca.pem")),
        javaWithTls);
    compareCodecs(CompressionType.ZSTD);
    compareRates(
        "8-partitions",
        1.0,
        new Load(defaultEvents, 600_000, THREADS, 8),
        createKeypulse("lanes=1"),
        createJavaSender(PulsarJava::tuned));
    compareRates(
        "200-topics",
        1.0,
        new Load(createEvents(200, 10_000), 400_000, THREADS, 0),
        createKeypulse("lanes=1"),
        createJavaSender(PulsarJava::tuned));
  }

  private void compareCodecs(CompressionType... codecs) {
    for (CompressionType codec : codecs) {
      Load sized =
          new Load(defaultEvents, codec == CompressionType.ZLIB ? 150_000 : 500_000, THREADS, 0);
      compareRates(
          codec.name().toLowerCase(java.util.Locale.ROOT),
          1.0,
          sized,
          createKeypulse("lanes=1\ncompression-type=" + codec),
          createJavaSender(it -> PulsarJava.tuned(it).compressionType(codec)));
    }
  }

  void runShapes() {
    Load load = new Load(defaultEvents, 200_000, THREADS, 0);
    String template =
        "format=template\ntemplate-file="
            + Testbed.createFile(
                "body.j2",
                "{\"who\": {{ userId }}, \"what\": {{ eventType }}, \"details\": {{ details }}}");
    List<Sample> rates =
        BenchmarkRunner.runRounds(
            3,
            createRound(load, createJavaSender(PulsarJava::tuned)),
            createRound(load, createKeypulse("")),
            createRound(load, createKeypulse("format=cloudevents")),
            createRound(new Load(defaultEvents, 80_000, THREADS, 0), createKeypulse(template)),
            createRound(
                new Load(defaultEvents, 80_000, THREADS, 0),
                createKeypulse("personal-data=pseudonymize\npseudonym-key=sixteen characters")),
            createRound(
                load,
                createKeypulse("events=LOGIN, CODE_TO_TOKEN, REFRESH_TOKEN\nclients=!nobody")));
    List<String> names =
        List.of("format-json", "format-cloudevents", "format-template", "pseudonyms", "filters");
    IntStream.range(0, names.size())
        .forEach(
            i -> runner.addThroughputRow(names.get(i), RATE, null, rates.get(i + 1), rates.get(0)));

    compareRates(
        "redact-2kb",
        null,
        new Load(createAdminEvents(2000, 5000), 50_000, THREADS, 0),
        createKeypulse(""),
        createJavaSender(PulsarJava::tuned));
    compareRates(
        "redact-1mb",
        null,
        new Load(createAdminEvents(1 << 20, 20), 100, THREADS, 0),
        createKeypulse(""),
        createJavaSender(PulsarJava::tuned));
    for (int routes : List.of(1, 10, 100)) {
      compareRates(
          routes + "-routes",
          null,
          new Load(createEvents(routes, 10_000), 150_000, THREADS, 0),
          topic -> createRoutePerRealm(routes, topic),
          createJavaSender(PulsarJava::tuned));
    }
  }

  void runWide() {
    compareCodecs(CompressionType.ZLIB, CompressionType.SNAPPY, CompressionType.NONE);
    for (int threads : List.of(1, 16, 200)) {
      compareRates(
          threads + "-threads",
          null,
          new Load(defaultEvents, 600_000, threads, 0),
          createKeypulse(""),
          createJavaSender(PulsarJava::tuned));
    }
    compareRates(
        "one-key",
        null,
        new Load(createEvents(1, 1), 600_000, THREADS, 0),
        createKeypulse(""),
        createJavaSender(PulsarJava::tuned));
    compareRates(
        "a-million-keys",
        null,
        new Load(createEvents(1, 1_000_000), 500_000, THREADS, 0),
        createKeypulse(""),
        createJavaSender(PulsarJava::tuned));
    List<Event> nonAsciiEvents = createEvents(1, 10_000);
    nonAsciiEvents.forEach(event ->
        event.getDetails().put("username", "Пользователь 山田 \"" + event.getIpAddress() + "\" 😀"));
    compareRates(
        "non-ascii",
        null,
        new Load(nonAsciiEvents, 600_000, THREADS, 0),
        createKeypulse(""),
        createJavaSender(PulsarJava::tuned));
    compareRates(
        "ten-times-as-long",
        null,
        new Load(defaultEvents, 10_000_000, THREADS, 0),
        1,
        createKeypulse(""),
        createJavaSender(PulsarJava::tuned));
    compareRates(
        "2000-topics",
        null,
        new Load(createEvents(2000, 10_000), 400_000, THREADS, 0),
        1,
        createKeypulse("lanes=1"),
        createJavaSender(PulsarJava::tuned));
    try (Relay slowRelay = pulsar.createRelay().open()) {
      slowRelay.delayNanos = 10_000_000;
      Function<String, Sender> delayedJava =
          topic ->
              new PulsarJava(
                  PulsarClient.builder().serviceUrl(pulsar.relayUrl), topic, PulsarJava::tuned);
      compareRates(
          "20-ms-away",
          null,
          new Load(defaultEvents, 500_000, THREADS, 0),
          createKeypulse(pulsar.getRelaySettings("")),
          delayedJava);
    }
  }

  private void compareRates(
      String name,
      Double goal,
      Load load,
      Function<String, Sender> ours,
      Function<String, Sender> peer) {
    compareRates(name, goal, load, goal == null ? 3 : BenchmarkRunner.ROUNDS, ours, peer);
  }

  private void compareRates(
      String name,
      Double goal,
      Load load,
      int rounds,
      Function<String, Sender> ours,
      Function<String, Sender> peer) {
    List<Sample> rates =
        BenchmarkRunner.runRounds(rounds, createRound(load, ours), createRound(load, peer));
    runner.addThroughputRow(name, RATE, goal, rates.get(0), rates.get(1));
  }

  private Function<String, Sender> createKeypulse(String settings) {
    return topic -> new Keypulse("url=" + pulsar.url + "\ntopic=" + topic + "\n" + settings);
  }

  private Function<String, Sender> createJavaSender(
      UnaryOperator<ProducerBuilder<byte[]>> settings) {
    return topic -> new PulsarJava(PulsarClient.builder().serviceUrl(pulsar.url), topic, settings);
  }

  private Sender createRoutePerRealm(int routes, String topic) {
    String route = "route-r%1$d-url=%2$s\nroute-r%1$d-topic=%3$s\nroute-r%1$d-realms=r%1$d\n";
    return new Keypulse(
        IntStream.range(0, routes)
                .mapToObj(i -> "r" + i)
                .collect(Collectors.joining(",", "routes=", "\n"))
            + IntStream.range(0, routes)
                .mapToObj(i -> route.formatted(i, pulsar.url, topic))
                .collect(Collectors.joining()));
  }

  /** One round on fresh topics, with the broker's own count checked. */
  private DoubleSupplier createRound(Load load, Function<String, Sender> candidate) {
    return () -> {
      String namespace = pulsar.createNamespace("");
      boolean hasManyRealms =
          load.events().get(1) instanceof Event event && !event.getRealmName().equals("r0");
      String topic = namespace + (hasManyRealms ? "/{realm}" : "/events");
      if (load.partitions() > 0) {
        pulsar.admin.put(Pulsar.getTopicPath(topic) + "/partitions", load.partitions());
      }
      try (Sender sender = candidate.apply(topic)) {
        double rate =
            BenchmarkRunner.measureRate(sender, load.events(), load.count(), load.threads());
        checkCount(namespace, sender.acknowledged());
        return rate;
      } finally {
        pulsar.admin.delete("/namespaces/" + namespace + "?force=true");
      }
    };
  }

  private void checkCount(String namespace, long sent) {
    long counted = 0;
    for (var topic : pulsar.admin.get("/persistent/" + namespace)) {
      counted +=
          pulsar.getStats(topic.asText().replace("persistent://", "")).get("msgInCounter").asLong();
    }
    if (counted != sent) {
      throw new AssertionError("The broker has counted " + counted + " of " + sent + " messages");
    }
  }

  /** From start-up on a compressed backlog to its last acknowledgement. */
  private double measureDrainRate(int count) {
    java.nio.file.Path home = BacklogBench.createBacklog(defaultEvents, count);
    String namespace = pulsar.createNamespace("");
    pulsar.admin.put(Pulsar.getTopicPath(namespace + "/events"), null);
    long start = System.nanoTime();
    try (Sender sender =
        new Keypulse(
            "spool-dir=" + home + "\nurl=" + pulsar.url + "\ntopic=" + namespace + "/events")) {
      BenchmarkRunner.awaitAcknowledged(sender, count);
      double rate = count * 1e9 / (System.nanoTime() - start);
      checkCount(namespace, count);
      return rate;
    } finally {
      Testbed.deleteRecursively(home);
      pulsar.admin.delete("/namespaces/" + namespace + "?force=true");
    }
  }

  /** Lists of clients, one in four of them with a secret. */
  private static List<?> createAdminEvents(int size, int count) {
    Random random = new Random(size);
    String client =
        "{\"id\":\"%s\",\"enabled\":true,\"redirectUris\":[\"https://app.example.com/%s/*\"],\"%s\":\"%s\",\"attributes\":{\"lifespan\":\"300\"}},";
    IntFunction<Object> event =
        i -> {
          StringBuilder json = new StringBuilder("[");
          while (json.length() < size) {
            json.append(
                client.formatted(
                    Events.createUserId(random.nextInt()),
                    Events.createRandomText(random, 8),
                    random.nextInt(4) == 0 ? "secret" : "name",
                    Events.createRandomText(random, 24)));
          }
          return Events.createAdminEvent(
              "r0",
              ResourceType.CLIENT,
              OperationType.UPDATE,
              "clients/" + Events.createUserId(i),
              json + "{}]");
        };
    return IntStream.range(0, count).mapToObj(event).toList();
  }
}
