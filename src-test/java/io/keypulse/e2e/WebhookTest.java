package io.keypulse.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.standardwebhooks.Webhook;
import com.standardwebhooks.exceptions.WebhookVerificationException;
import io.keypulse.bridge.SnapshotWriter;
import io.keypulse.bridge.StartupException;
import io.keypulse.listener.CapturedEvent;
import io.keypulse.testbed.Command;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.HttpMock.Call;
import io.keypulse.testbed.HttpMock.Reply;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Subprocess;
import io.keypulse.testbed.Testbed;
import java.io.ByteArrayInputStream;
import java.net.http.HttpHeaders;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import java.util.zip.GZIPInputStream;
import java.util.zip.InflaterInputStream;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;
import org.keycloak.events.Event;

/** The behaviour that is specific to webhooks. */
class WebhookTest {
  private final HttpMock endpoint = new HttpMock(call -> new Reply(200, "not even JSON", Map.of()));

  @AfterEach
  void close() {
    endpoint.close();
  }

  private Node startNode(String settings) {
    return new Node("url=" + endpoint.url + "/hook\n" + settings);
  }

  private Call sendEvent(String settings, Object event) {
    try (Node node = settings.startsWith("kete.") ? new Node(settings) : startNode(settings)) {
      node.commit(event);
      return endpoint.awaitCalls(1).get(0);
    }
  }

  private void failFirstRequest(Reply reply) {
    endpoint.handler = call -> endpoint.getCalls().size() == 1 ? reply : Reply.of(204);
  }

  private static void verifySignature(Webhook verifier, Call call) throws Exception {
    verifier.verify(call.getBodyText(), HttpHeaders.of(call.headers(), (name, value) -> true));
  }

  private static Reply createTokenReply(int lifetimeSeconds) {
    String body = "{\"access_token\":\"issued\",\"expires_in\":%d}".formatted(lifetimeSeconds);
    return new Reply(200, body, Map.of());
  }

  @Test
  void signsRequestsAndKeepsIdOnRetry() throws Exception {
    List<String> secrets =
        List.of(
            "whsec_" + Base64.getEncoder().encodeToString(new byte[32]),
            "whsec_" + "AbCd".repeat(8));
    failFirstRequest(new Reply(503, "", Map.of("Retry-After", "2")));
    Event event = Events.createLogin("shop", "é");
    try (Node node =
        startNode("secret=" + secrets.get(0) + "\nprevious-secret=" + secrets.get(1))) {
      node.commit(event);
      node.awaitDelivered(1);
    }
    List<Call> calls = endpoint.getCalls();
    for (Call call : calls) {
      for (String secret : secrets) {
        verifySignature(new Webhook(secret), call);
      }
      Mac mac = Mac.getInstance("HmacSHA256");
      mac.init(new SecretKeySpec(secrets.get(0).getBytes(UTF_8), "HmacSHA256"));
      assertEquals(
          "sha256=" + HexFormat.of().formatHex(mac.doFinal(call.body())),
          call.getHeader("X-Webhook-Signature"));
      assertEquals(event.getId(), call.getHeader("webhook-id"));
    }
    assertNotEquals(
        calls.get(0).getHeader("webhook-timestamp"), calls.get(1).getHeader("webhook-timestamp"));
    assertTrue(
        calls.get(1).nanos() - calls.get(0).nanos() >= 2e9, "the retry waits for Retry-After");
  }

  @ParameterizedTest
  @ValueSource(
      strings = {
        "c2VjcmV0LXdpdGgtcGFkZGluZy0wMQ==",
        "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
        "unpaddedSecret"
      })
  void secretWithoutPrefixVerifiesAsTextAndAsBytes(String secret) throws Exception {
    String previousSecret = "AbCd".repeat(8);
    Call call =
        sendEvent("secret=" + secret + "\nprevious-secret=" + previousSecret, Events.createLogin());
    for (String receiverSecret : List.of(secret, previousSecret)) {
      verifySignature(new Webhook(receiverSecret), call);
      verifySignature(new Webhook(receiverSecret.getBytes(UTF_8)), call);
    }
    assertThrows(
        WebhookVerificationException.class, () -> verifySignature(new Webhook("b3RoZXI="), call));
  }

  @Test
  void secretThatIsNotBase64VerifiesAsBytes() throws Exception {
    String secret = "not base64, but a pass-phrase!";
    Call call = sendEvent("secret=" + secret, Events.createLogin());
    byte[] key = secret.getBytes(UTF_8);
    verifySignature(new Webhook(key), call);
    verifySignature(new Webhook("whsec_" + Base64.getEncoder().encodeToString(key)), call);
  }

  @ParameterizedTest
  @ValueSource(strings = {"none", "array"})
  void deadLetterShowsRedactedResponseAndLogDoesNot(String batchFormat) {
    endpoint.handler =
        call -> {
          String body =
              "no account for ada@example.com\u001b\nAuthorization: %s\nsent %s to %s\n%s"
                  .formatted(
                      call.getHeader("Authorization"),
                      call.getHeader("X-API-Key"),
                      call.target(),
                      "x".repeat(100_000));
          return new Reply(422, body, Map.of());
        };
    String settings =
        "url=%s/marker-path\ntoken=marker-token\napi-key=marker-key\nbatch-format=%s"
            .formatted(endpoint.url, batchFormat);
    Command command = Command.create(settings);
    try (Node node = new Node(command.home(), settings)) {
      node.commit(Events.createLogins("shop", 2, 1).toArray());
      command.awaitRouteValue("default", "/deadLetters", 2);
      List<JsonNode> deadLetters = command.runJson("dead-letters list");
      assertEquals(2, deadLetters.size());
      for (JsonNode deadLetter : deadLetters) {
        String cause = deadLetter.get("cause").asText();
        assertTrue(
            cause.contains(
                "422 Unprocessable Entity: no account for ada@example.com Authorization: **********"
                    + " sent ********** to ********** xxx"),
            cause);
        assertTrue(cause.length() < 700, cause);
      }
      Testbed.waitUntil("the logged error", () -> node.getLog().contains("ERROR"));
      String logAndStatus = node.getLog() + node.getRouteStatus("default");
      assertFalse(logAndStatus.contains("no account"), logAndStatus);
      assertFalse(logAndStatus.contains("marker"), logAndStatus);
    }
  }

  @ParameterizedTest
  @CsvSource({
    "302,1", "401,1", "403,1", "404,1", "408,1", "410,1", "429,1", "500,1", "502,1", "400,0",
    "413,0", "414,1", "422,0", "431,1"
  })
  void statusDecidesBetweenRetryAndDeadLetter(int status, int expectedDelivered) {
    failFirstRequest(new Reply(status, "", Map.of("Location", endpoint.url + "/elsewhere")));
    try (Node node = startNode("")) {
      node.commit(Events.createLogin());
      node.awaitCounter("default", expectedDelivered == 1 ? "delivered" : "deadLettered", 1);
      assertEquals(expectedDelivered, node.getDeliveredCount());
      assertEquals(
          List.of("/hook", "/hook").subList(0, 1 + expectedDelivered),
          endpoint.getCalls().stream().map(Call::target).toList());
    }
  }

  @ParameterizedTest
  @ValueSource(ints = {414, 431})
  void oversizedUrlOrHeaderBecomesDeadLetter(int status) {
    failFirstRequest(Reply.of(status));
    String optionPrefix = status == 414 ? "url=" + endpoint.url + "/" : "header-padding=";
    try (Node node = startNode(optionPrefix + "{details.padding}")) {
      node.commit(Events.createLargeLogin("shop", "u", 3000));
      node.awaitCounter("default", "deadLettered", 1);
    }
  }

  @Test
  void failedTokenRenewalBacksOff() {
    try (HttpMock issuer = new HttpMock(call -> createTokenReply(20));
        Node node =
            startNode("oauth-client-id=a\noauth-client-secret=b\noauth-token-url=" + issuer.url)) {
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
      issuer.handler = call -> Reply.of(503);
      // Only a request starts a renewal, from halfway through the token's lifetime.
      AtomicInteger eventCount = new AtomicInteger(1);
      Testbed.waitUntil(
          "the first renewal",
          () -> {
            node.commit(Events.createLogin());
            eventCount.incrementAndGet();
            return issuer.getCalls().size() > 1;
          });
      node.commitEach(Events.createLogins("shop", 50, 1));
      node.awaitDelivered(eventCount.get() + 50);
      assertTrue(List.of(2, 3, 4).contains(issuer.getCalls().size()));
    }
  }

  @Test
  void persistentServerErrorBlocksOnlyItsKey() {
    Event failingEvent = Events.createLogin("shop", "failing-user");
    endpoint.handler =
        call -> Reply.of(call.getBodyText().contains(failingEvent.getId()) ? 500 : 204);
    try (Node node = startNode("")) {
      node.commit(failingEvent);
      node.commitEach(
          Stream.generate(() -> Events.createLogin("shop", "failing-user")).limit(1500).toList());
      node.commitEach(Events.createLogins("shop", 2000, 100));
      node.awaitDelivered(2000);
      assertEquals(2000, node.getDeliveredCount());
      endpoint.handler = call -> Reply.of(204);
      node.awaitDelivered(3501);
    }
  }

  @Test
  void moreFailingKeysThanPendingLimitBlockNoOtherKey() {
    endpoint.handler = call -> Reply.of(call.target().contains("gone") ? 404 : 204);
    Node node = startNode("url=" + endpoint.url + "/{realm}");
    node.commit(
        IntStream.range(0, 1040)
            .mapToObj(index -> Events.createLogin("gone", "user" + index))
            .toArray());
    node.commit(Events.createLogin());
    node.awaitDelivered(1);
    node.simulateCrash();
  }

  @Test
  void retryAfterAppliesToEveryKey() {
    AtomicInteger limitedCount = new AtomicInteger();
    try (Node node = startNode("")) {
      endpoint.handler =
          call -> {
            if (call.getBodyText().contains("limited") && limitedCount.getAndIncrement() == 0) {
              endpoint.awaitCalls(2);
              return new Reply(429, "", Map.of("Retry-After", "2"));
            }
            Testbed.waitUntil(
                "the 429", () -> node.getRouteStatus("default").hasNonNull("lastError"));
            return Reply.of(204);
          };
      node.commit(
          Events.createLogin("shop", "limited"),
          Events.createLogin("shop", "slow"),
          Events.createLogin("shop", "slow"));
      List<Call> calls = endpoint.awaitCalls(3);
      assertTrue(calls.get(2).nanos() - calls.get(0).nanos() >= 1.9e9);
    }
  }

  @Test
  void isolationOfRejectedBatchResumesAfterFailure() {
    endpoint.handler =
        call ->
            Reply.of(
                Testbed.parseJson(call.body()).size() > 1
                    ? 413
                    : endpoint.getCalls().size() % 4 == 0 ? 500 : 204);
    try (Node node = startNode("batch-format=array")) {
      node.commit(Events.createLogins("shop", 8, 1).toArray());
      node.awaitDelivered(8);
      assertEquals(11, endpoint.getCalls().size());
    }
  }

  @Test
  void limitsParallelRequestsAndReusesConnections() {
    AtomicInteger inFlight = new AtomicInteger();
    AtomicInteger maxInFlight = new AtomicInteger();
    endpoint.handler =
        call -> {
          maxInFlight.accumulateAndGet(inFlight.incrementAndGet(), Math::max);
          Testbed.sleepMillis(30);
          inFlight.decrementAndGet();
          return Reply.of(204);
        };
    try (Node node = startNode("max-parallel-requests=4")) {
      node.commit(Events.createLogins("shop", 100, 100).toArray());
      node.awaitDelivered(100);
    }
    assertEquals(4, maxInFlight.get());
    assertTrue(endpoint.getCalls().stream().map(Call::clientPort).distinct().count() <= 20);
  }

  @ParameterizedTest
  @ValueSource(strings = {"array", "ndjson"})
  void batchesKeepOrderAndIsolateRejectedEvent(String format) {
    List<Event> events = Events.createLogins("shop", 500, 20);
    endpoint.handler = call -> Reply.of(call.getBodyText().contains("\"bad\"") ? 422 : 200);
    try (Node node =
        startNode(
            "batch-format=" + format + "\nbatching-max-messages=30\nmax-parallel-requests=2")) {
      List<Event> all = new ArrayList<>(events);
      all.add(250, Events.createLogin("shop", "bad"));
      node.commit(all.toArray());
      node.awaitDelivered(500);
      node.awaitCounter("default", "deadLettered", 1);
    }
    List<List<JsonNode>> batches = new ArrayList<>();
    for (Call call :
        endpoint.getCalls().stream()
            .filter(call -> !call.getBodyText().contains("\"bad\""))
            .toList()) {
      assertEquals(
          format.equals("array") ? "application/json" : "application/x-ndjson",
          call.getHeader("Content-Type"));
      String array =
          format.equals("array")
              ? call.getBodyText()
              : "[" + String.join(",", call.getBodyText().lines().toList()) + "]";
      batches.add(Testbed.parseJson(array.getBytes(UTF_8)).valueStream().toList());
    }
    assertEquals(30, batches.stream().mapToInt(List::size).max().orElseThrow());
    Events.assertDeliveredOnce(events, batches.stream().flatMap(List::stream).toList());
  }

  @Test
  void appliesMethodHeadersEncodingAndCredentials() throws Exception {
    Event event = Events.createLogin();
    Call call =
        sendEvent(
            "method=put\n"
                + "content-encoding=gzip\n"
                + "token=t\n"
                + "api-key=k\n"
                + "api-key-header=X-Key\n"
                + "header-X-Realm={realm}",
            event);
    assertEquals("PUT", call.method());
    Map.of(
            "Authorization",
            "Bearer t",
            "X-Key",
            "k",
            "X-Realm",
            "shop",
            "X-EventType",
            "LOGIN",
            "X-EventId",
            event.getId(),
            "Content-Encoding",
            "gzip",
            "Content-Type",
            "application/json")
        .forEach((name, value) -> assertEquals(value, call.getHeader(name)));
    assertEquals(
        Testbed.JSON.writeValueAsString(event),
        new String(
            new GZIPInputStream(new ByteArrayInputStream(call.body())).readAllBytes(), UTF_8));
  }

  @Test
  void authenticatesWithMutualTlsAndOauth() {
    try (HttpMock tlsEndpoint =
            new HttpMock(
                call -> call.target().equals("/token") ? createTokenReply(600) : Reply.of(204),
                true);
        Node node =
            startNode(
                "url=%1$s/hook\noauth-token-url=%1$s/token\noauth-client-id=a\noauth-client-secret=b\ntls-trust-store=%2$s\ntls-key-store=%3$s"
                    .formatted(
                        tlsEndpoint.url, Pki.getPath("ca.pem"), Pki.getPath("client.pem")))) {
      node.commitEach(Events.createLogins("shop", 20, 20));
      node.awaitDelivered(20);
      assertEquals(21, tlsEndpoint.getCalls().size(), "all requests share one token");
      assertEquals("Bearer issued", tlsEndpoint.getCalls().get(20).getHeader("Authorization"));
    }
  }

  @Test
  void eventTextCannotChangeHostPathOrHeaders() {
    Event event = Events.createLogin("..", "@evil.invalid/a?b=c&d#e\r\nX-Added: 1");
    Call call =
        sendEvent(
            "url="
                + endpoint.url
                + "/marker/{realm}/{userId}?user={userId}\nheader-X-User={userId}",
            event);
    String escaped = "%40evil.invalid%2Fa%3Fb%3Dc%26d%23e%0D%0AX-Added%3A%201";
    assertEquals("/marker/%252E%252E/" + escaped + "?user=" + escaped, call.target());
    assertNull(call.getHeader("X-Added"));
    for (String url :
        List.of(
            "http://{realm}.invalid/marker",
            "http://127.0.0.1{realm}/marker",
            "http://u:marker@127.0.0.1/",
            "http://:marker@127.0.0.1/")) {
      assertFalse(
          assertThrows(StartupException.class, () -> startNode("url=" + url))
              .getMessage()
              .contains("marker"));
    }
  }

  @Test
  void followsProxyVariablesExceptOnKeteRoutes() {
    String proxy = "HTTPS_PROXY=" + endpoint.url;
    Subprocess.run(
        List.of("env", proxy),
        List.of(),
        "one",
        Testbed.createDirectory("home"),
        "url=http://behind.invalid/hook");
    Subprocess.run(
        List.of("env", proxy, "no_proxy=127.0.0.1"),
        List.of(),
        "one",
        Testbed.createDirectory("home"),
        "url=" + endpoint.url + "/hook");
    Subprocess.run(
        List.of("env", proxy),
        List.of(),
        "one",
        Testbed.createDirectory("home"),
        KeteTest.buildDestination("default", "kind=http\nurl=" + endpoint.url + "/kete"));
    assertEquals(
        List.of("http://behind.invalid/hook", "/hook", "/kete"),
        endpoint.getCalls().stream().map(Call::target).toList());
  }

  @Test
  void keteHttpsUrlEnablesTls() throws Exception {
    try (HttpMock tlsEndpoint = new HttpMock(call -> Reply.of(204), true)) {
      String stores =
          KeteTest.buildStore("trust-store", "pem-file-path", "ca.pem")
              + KeteTest.buildStore("key-store", "pem-file-path", "client.pem");
      try (Node node =
          new Node(KeteTest.buildDestination("r", stores + "kind=http\nurl=" + tlsEndpoint.url))) {
        node.commit(Events.createLogin());
        node.awaitCounter("r", "delivered", 1);
      }
    }
  }

  @ParameterizedTest
  @CsvSource({
    "basic, basic-username=a;basic-password=b, Authorization, Basic YTpi",
    "x-api-key, x-api-key-value=k, X-API-Key, k",
    "oauth, oauth.enabled=true;oauth.client-id=a;oauth.client-secret=b, Authorization, Bearer t"
  })
  void supportsKeteAuthenticationTypes(String type, String lines, String header, String value) {
    try (HttpMock issuer =
        new HttpMock(call -> new Reply(200, "{\"access_token\":\"t\"}", Map.of()))) {
      String commonOptions =
          "kind=http\nurl=%s\noauth.token-url=%s\nauthentication-type=%s\n"
              .formatted(endpoint.url, issuer.url, type);
      Call call =
          sendEvent(
              KeteTest.buildDestination("r", commonOptions + lines.replace(';', '\n')),
              Events.createLogin());
      assertEquals(value, call.getHeader(header));
    }
  }

  @Test
  void appliesTemplateContentTypeAndDeflate() throws Exception {
    String template =
        "format=template\ntemplate-file=" + Testbed.createFile("body.j2", "<a>{{ userId }}</a>");
    Call call =
        sendEvent(
            template + "\ncontent-type=text/xml\ncontent-encoding=deflate",
            Events.createLogin("shop", "<u>"));
    assertEquals(
        "text/xml deflate",
        call.getHeader("Content-Type") + " " + call.getHeader("Content-Encoding"));
    byte[] body = new InflaterInputStream(new ByteArrayInputStream(call.body())).readAllBytes();
    assertEquals("<a>&lt;u&gt;</a>", new String(body, UTF_8));
  }

  @Test
  void batchWaitsForPublishDelay() {
    try (Node node = startNode("batch-format=array\nbatching-max-publish-delay-millis=1500")) {
      long start = System.nanoTime();
      node.commit(Events.createLogin());
      assertTrue(endpoint.awaitCalls(1).get(0).nanos() - start >= 1.5e9);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void marksEventLeftInDoubtByCrash(boolean isBatch) {
    String settings =
        "spool-dir=" + Testbed.createDirectory("spool") + (isBatch ? "\nbatch-format=array" : "");
    Event event = Events.createLogin();
    SnapshotWriter snapshots = new SnapshotWriter();
    new CapturedEvent(event).writeTo(snapshots);
    Node crashed = startNode(settings);
    crashed.factory.getEngine().prepare(snapshots);
    crashed.simulateCrash();
    try (Node node = startNode(settings)) {
      node.awaitDelivered(1);
      Call call = endpoint.getCalls().get(0);
      assertEquals(isBatch ? null : "true", call.getHeader("X-InDoubt"));
      assertEquals(isBatch ? event.getId() : null, call.getHeader("X-InDoubt-Ids"));
    }
  }

  @Test
  void unusedDestinationsStartNoThread() {
    List<String> threads =
        Subprocess.run(
                List.of(),
                List.of(),
                "threads",
                Testbed.createDirectory("home"),
                "url=" + endpoint.url)
            .lines()
            .filter(line -> line.startsWith("thread "))
            .map(line -> line.substring(7))
            .distinct()
            .sorted()
            .toList();
    assertEquals(List.of("keypulse", "keypulse-commit", "keypulse-sync", "keypulse-tidy"), threads);
  }

  @Test
  void translatesKeteHttpRoute() throws Exception {
    String lines =
        """
        kind=http
        host=127.0.0.1
        port=%d
        path-and-query=events/${realmUpperCase}?kind=${kindKebabCase}
        authentication-type=api-key
        api-key-value=k
        content-encoding=DEFLATE
        content-transfer-encoding=base64
        headers.Content-Type=forged
        headers.X-Team=iam
        """;
    Call call =
        sendEvent(
            KeteTest.buildDestination("r", lines.formatted(endpoint.port)),
            Events.createUserCreation("shop", "u"));
    assertEquals("POST /events/SHOP?kind=admin-event", call.method() + " " + call.target());
    Map.of(
            "x-eventkind",
            "ADMIN_EVENT",
            "x-eventtype",
            "USER_CREATE",
            "Content-Type",
            "application/json",
            "Api-Key",
            "k",
            "X-Team",
            "iam",
            "Content-Transfer-Encoding",
            "base64")
        .forEach((name, value) -> assertEquals(List.of(value), call.headers().get(name)));
    assertNull(call.getHeader("x-eventid"));
    byte[] body =
        new InflaterInputStream(new ByteArrayInputStream(Base64.getDecoder().decode(call.body())))
            .readAllBytes();
    assertEquals("users/u", Testbed.parseJson(body).get("resourcePath").asText());
  }
}
