package io.keypulse.testbed;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.net.URLEncoder;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** A Prometheus that scrapes one port twice a second. The scripts say where its program is. */
public final class Prometheus implements AutoCloseable {
  private final int target;
  private final Rest api;
  private final Program program;

  public Prometheus(int target, String rules) {
    this.target = target;
    String address = "127.0.0.1:" + Testbed.findFreePort();
    Path config =
        Testbed.createFile(
            "prometheus.yaml",
            """
            global: {scrape_interval: 500ms, evaluation_interval: 500ms}
            rule_files: [%s]
            scrape_configs: [{job_name: keycloak, static_configs: [{targets: ['127.0.0.1:%d']}]}]
            """
                .formatted(Testbed.createFile("rules.yaml", rules), target));
    api = new Rest("http://" + address + "/api/v1", () -> null);
    program =
        new Program(
            config.getParent(),
            Map.of(),
            List.of(
                System.getenv("TESTBED_PROMETHEUS"),
                "--config.file=" + config,
                "--storage.tsdb.path=data",
                "--web.listen-address=" + address));
    program.awaitStart("Prometheus", () -> !query("up == 1").isEmpty());
  }

  public JsonNode query(String query) {
    return api.get("/query?query=" + URLEncoder.encode(query, UTF_8)).at("/data/result");
  }

  public void awaitValue(String query, long value) {
    try {
      Testbed.waitUntil(query, () -> query(query).at("/0/value/1").asDouble(-1) == value);
    } catch (AssertionError e) {
      throw new AssertionError(query + " is not " + value + ": " + query(query), e);
    }
  }

  public Set<String> getFiringAlerts() {
    return Set.copyOf(query("ALERTS{alertstate='firing'}").findValuesAsText("alertname"));
  }

  /** What the target shows now. */
  public String scrapeTarget() {
    return new Rest("http://127.0.0.1:" + target, () -> null).call("GET", "/metrics", null).body();
  }

  @Override
  public void close() {
    program.kill();
  }
}
