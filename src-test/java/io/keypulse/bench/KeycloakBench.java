package io.keypulse.bench;

import io.keypulse.bench.BenchmarkRunner.Sample;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Testbed;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;

/**
 * A real Keycloak's token requests per CPU-second, in a realm with the listener and in one without.
 */
final class KeycloakBench {
  private static final int REQUESTS = 500;
  private static final int WARM_UP_ROUNDS = 25;
  private static final int ROUNDS = 31;

  private final BenchmarkRunner runner;
  private final Pulsar pulsar;

  KeycloakBench(BenchmarkRunner runner, Pulsar pulsar) {
    this.runner = runner;
    this.pulsar = pulsar;
  }

  void run() {
    String topic = Testbed.createUniqueName("tokens");
    try (Keycloak keycloak = new Keycloak(Keycloak.Build.of(Keycloak.NEWEST))) {
      keycloak.environment.remove("JAVA_OPTS_APPEND");
      keycloak.configureKeypulse("url=" + pulsar.url + "\ntopic=" + topic).start();
      String realm =
          """
          {'realm': '%s', 'enabled': true, 'eventsListeners': [%s],
           'clients': [{'clientId': 'service', 'secret': 'secret', 'serviceAccountsEnabled': true}]}
          """;
      keycloak.admin.create("", realm.formatted("with", "'keypulse'"));
      keycloak.admin.create("", realm.formatted("without", ""));
      BenchmarkRunner.runRounds(
          WARM_UP_ROUNDS,
          () -> measureRequestRate(keycloak, "with"),
          () -> measureRequestRate(keycloak, "without"));
      List<Sample> rates =
          BenchmarkRunner.runRounds(
              ROUNDS,
              () -> measureRequestRate(keycloak, "with"),
              () -> measureRequestRate(keycloak, "without"));
      Testbed.waitUntil(
          "each event",
          () ->
              pulsar.getStats(topic).get("msgInCounter").asInt()
                  == (WARM_UP_ROUNDS + ROUNDS + 2) * REQUESTS);
      runner.addThroughputRow(
          "keycloak-with-vs-without", "req/cpu-s", 0.98, rates.get(0), rates.get(1));
    }
  }

  private static double measureRequestRate(Keycloak keycloak, String realm) {
    Map<String, String> form =
        Map.of(
            "grant_type", "client_credentials", "client_id", "service", "client_secret", "secret");
    long before = getCpuNanos(keycloak);
    if (IntStream.range(0, REQUESTS)
        .parallel()
        .anyMatch(i -> keycloak.postForm(realm, "token", form).statusCode() != 200)) {
      throw new AssertionError("A token request has failed");
    }
    return REQUESTS * 1e9 / (getCpuNanos(keycloak) - before);
  }

  /** The JVM may be a child of {@code kc.sh}. */
  private static long getCpuNanos(Keycloak keycloak) {
    Process script = keycloak.program.process;
    return Stream.concat(Stream.of(script.toHandle()), script.descendants())
        .mapToLong(process -> process.info().totalCpuDuration().orElseThrow().toNanos())
        .sum();
  }
}
