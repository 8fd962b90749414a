package io.keypulse.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.keypulse.bridge.StartupException;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.HttpMock;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Testbed;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.RepeatedTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

/** TLS and authentication, against a broker that requires both. */
class PulsarSecurityTest {
  private final Pulsar pulsar = Pulsar.sharedSecured();
  private final String topic = Testbed.createUniqueName("topic");
  private final String token = Pulsar.createToken("admin", 3600);
  private final String trustStoreOption = "tls-trust-store=" + Pki.getPath("ca.pem") + "\n";

  private Node startNode(String settings) {
    return new Node("url=" + pulsar.tlsUrl + "\ntopic=" + topic + "\n" + settings);
  }

  private void assertDelivers(String settings) {
    try (Node node = startNode(settings)) {
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
    }
  }

  private void assertFails(String settings, String expectedKind, String expectedCause) {
    Node node = startNode(settings);
    node.commit(Events.createLogin());
    String cause = node.waitForError("default", expectedKind);
    assertTrue(cause.contains(expectedCause), cause);
    // The log is checked for secrets below, so it must hold the error by then.
    node.awaitLog(expectedCause);
    assertEquals(
        0, node.getDeliveredCount() + node.getRouteStatus("default").get("deadLettered").asInt());
    assertFalse(node.getLog().contains("eyJ") || node.getLog().contains("marker"), node.getLog());
    node.simulateCrash();
  }

  static HttpMock.Reply tokenReply(int seconds) {
    String reply =
        "{\"access_token\":\"%s\",\"expires_in\":%d}"
            .formatted(Pulsar.createToken("admin", seconds), seconds);
    return new HttpMock.Reply(200, reply, Map.of());
  }

  @ParameterizedTest
  @ValueSource(strings = {"ca.pem", "ca.der", "ca.p7b", "ca.p7b.pem", "ca.p12", "ca.jks"})
  void readsEachTrustStoreFormat(String store) {
    assertDelivers(
        "token="
            + token
            + "\ntls-trust-store="
            + Pki.getPath(store)
            + "\ntls-trust-store-password="
            + Pki.STORE_PASSWORD);
  }

  @ParameterizedTest
  @ValueSource(
      strings = {"client.pem", "client.crt", "client.p12", "two-passwords.p12", "client.jks"})
  void authenticatesWithClientCertificate(String store) {
    String key =
        store.endsWith("crt")
            ? "tls-key-file=" + Pki.getPath("client.key")
            : "tls-key-password=" + Pki.KEY_PASSWORD;
    assertDelivers(
        trustStoreOption
            + key
            + "\ntls-key-store="
            + Pki.getPath(store)
            + "\ntls-key-store-password="
            + Pki.STORE_PASSWORD);
  }

  @ParameterizedTest
  @CsvSource({
    "client.p12, marker-wrong, the password is wrong",
    "client.jks, marker-wrong, the password is wrong",
    "client.jks, store-pass, the key's password is wrong",
    "two-passwords.p12, store-pass, the password is wrong",
    "encrypted.pem, key-pass, its PEM key is encrypted",
    "client.jks, пароль, only Latin-1 characters",
    "client.crt, none, no private key"
  })
  void invalidKeyStoreStopsStartUp(String store, String password, String cause) {
    String settings =
        trustStoreOption
            + "tls-key-store="
            + Pki.getPath(store)
            + "\ntls-key-store-password="
            + password;
    String message = assertThrows(StartupException.class, () -> startNode(settings)).getMessage();
    assertTrue(
        message.contains("tls-key-store: ")
            && message.contains(cause)
            && !message.contains("marker"),
        message);
  }

  @RepeatedTest(6)
  void alwaysUsesFirstKeyOfStore() {
    assertDelivers(
        trustStoreOption
            + "tls-key-store="
            + Pki.getPath("two-keys.jks")
            + "\ntls-key-store-password="
            + Pki.ACCENTED_PASSWORD);
  }

  @Test
  void reloadsKeyStore() throws Exception {
    Path store =
        Testbed.createFile("client.pem", Files.readString(Path.of(Pki.getPath("stranger.pem"))));
    try (Node node = startNode(trustStoreOption + "tls-key-store=" + store)) {
      node.commit(Events.createLogin());
      Testbed.waitUntil(
          "the route to fail", () -> node.getRouteStatus("default").hasNonNull("lastError"));
      Files.writeString(store, Files.readString(Path.of(Pki.getPath("client.pem"))));
      node.awaitDelivered(1);
    }
  }

  @Test
  void verifiesCertificateUnlessDisabled() {
    assertFails("token=" + token, "tlsUnknownIssuer", "unknown CA");
    try (Node node = startNode("token=" + token + "\ntls-verify-certificate=false")) {
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
      node.awaitLog("WARN tls-verify-certificate is false");
    }
  }

  @Test
  void verifiesHostnameUnlessDisabled() {
    String byName = "url=pulsar+ssl://localhost:" + pulsar.tlsPort + "\ntoken=" + token + "\n";
    assertFails(byName + trustStoreOption, "tlsHostnameMismatch", "wrong host name");
    assertFails(byName + "tls-verify-certificate=false", "tlsHostnameMismatch", "wrong host name");
    assertFails(byName + "tls-verify-hostname=false", "tlsUnknownIssuer", "unknown CA");
    try (Node node = startNode(byName + "tls-verify-hostname=false")) {
      node.awaitLog("WARN tls-verify-hostname is false");
    }
    assertDelivers(byName + trustStoreOption + "tls-verify-hostname=false");
  }

  @Test
  void reloadsTrustStoreAndTokenFile() throws Exception {
    Path trust =
        Testbed.createFile("trust.pem", Files.readString(Path.of(Pki.getPath("other-ca.pem"))));
    Path tokenFile = Testbed.createFile("token", Pulsar.createToken("admin", -10));
    try (Node node = startNode("tls-trust-store=" + trust + "\ntoken-file=" + tokenFile)) {
      node.commit(Events.createLogin());
      node.waitForError("default", "tlsUnknownIssuer");
      Files.writeString(
          trust, "\uFEFF" + Files.readString(Path.of(Pki.getPath("ca.pem"))).replace("\n", "\r\n"));
      node.waitForError("default", "tokenExpired");
      Files.writeString(tokenFile, "\uFEFF" + token + "\r\n");
      node.awaitDelivered(1);
    }
  }

  @Test
  void authenticatesWithPassword() {
    assertDelivers(trustStoreOption + "username=admin\npassword=" + Pulsar.BASIC_PASSWORD);
    assertFails(
        trustStoreOption + "username=admin\npassword=marker-wrong",
        "unauthenticated",
        "authentication failed");
    assertFails(trustStoreOption, "unauthenticated", "authentication failed");
  }

  @Test
  void looksUpOverHttps() {
    String https =
        trustStoreOption + "kind=pulsar\nurl=https://127.0.0.1:" + pulsar.webTlsPort + "\n";
    assertDelivers(https + "token=" + token);
    assertFails(
        https + "token=" + Pulsar.createToken("admin", -10),
        "tokenExpired",
        "the token has expired");
  }

  /** A broker redirects to the broker that owns a topic, which authenticates the request too. */
  @Test
  void httpLookupSendsTokenToRedirectTarget() {
    try (HttpMock redirector =
        new HttpMock(call -> createRedirect("http://127.0.0.1:" + pulsar.webPort, call))) {
      assertDelivers("kind=pulsar\nurl=" + redirector.url + "\ntoken=" + token);
    }
  }

  @Test
  void httpsLookupRejectsRedirectToHttp() {
    try (HttpMock plainServer = new HttpMock(call -> HttpMock.Reply.of(200));
        HttpMock redirector = new HttpMock(call -> createRedirect(plainServer.url, call), true)) {
      // The mock's TLS port requires a client certificate.
      String tlsOptions = trustStoreOption + "tls-key-store=" + Pki.getPath("client.pem") + "\n";
      String settings = tlsOptions + "kind=pulsar\nurl=" + redirector.url + "\ntoken=" + token;
      assertFails(settings, "protocol", "redirects to a URL that is not https://");
      assertEquals(List.of(), plainServer.getCalls());
    }
  }

  private static HttpMock.Reply createRedirect(String origin, HttpMock.Call call) {
    return new HttpMock.Reply(307, "", Map.of("Location", origin + call.target()));
  }

  @Test
  void forbiddenTopicBlocksNoOther() {
    String allowed = pulsar.createNamespace("");
    String forbidden = pulsar.createNamespace("");
    pulsar.admin.post("/namespaces/" + allowed + "/permissions/writer", "['produce']");
    try (Node node =
        startNode(
            trustStoreOption
                + "token="
                + Pulsar.createToken("writer", 3600)
                + "\ntopic=public/{realm}/events\nmax-pending-messages=50")) {
      node.commitEach(Events.createLogins(forbidden.substring("public/".length()), 200, 5));
      node.commitEach(Events.createLogins(allowed.substring("public/".length()), 200, 5));
      pulsar.readMessages(allowed + "/events", 200);
      node.waitForError("default", "permissionDenied");
      pulsar.admin.post("/namespaces/" + forbidden + "/permissions/writer", "['produce']");
      node.awaitDelivered(400);
    }
  }

  @Test
  void renewsOauthTokenOnOpenConnection() {
    try (HttpMock issuer = new HttpMock(call -> tokenReply(4));
        Node node =
            startNode(
                trustStoreOption
                    + buildOauthOptions(issuer)
                    + "oauth-scope=a b\noauth-audience=urn:pulsar")) {
      node.commit(Events.createLogin());
      node.awaitDelivered(1);
      String connection = pulsar.getStats(topic).at("/publishers/0/address").asText();
      HttpMock.Call call = issuer.awaitCalls(3).get(0);
      node.commit(Events.createLogin());
      node.awaitDelivered(2);
      assertEquals(connection, pulsar.getStats(topic).at("/publishers/0/address").asText());
      assertEquals(
          "grant_type=client_credentials&scope=a+b&audience=urn%3Apulsar", call.getBodyText());
      assertEquals(
          "Basic " + Base64.getEncoder().encodeToString("sender:marker%3A%2B".getBytes(UTF_8)),
          call.getHeader("Authorization"));
    }
  }

  @Test
  void oauthErrorsNameCause() {
    try (HttpMock issuer =
        new HttpMock(call -> new HttpMock.Reply(401, "{\"error\":\"invalid_client\"}", Map.of()))) {
      assertFails(
          trustStoreOption + buildOauthOptions(issuer),
          "tokenRequest",
          "401 Unauthorized (invalid_client)");
      issuer.handler =
          call -> {
            Testbed.sleepMillis(5000);
            return tokenReply(60);
          };
      assertFails(
          trustStoreOption + buildOauthOptions(issuer) + "oauth-timeout-seconds=1",
          "tokenRequest",
          "timed out");
    }
  }

  private static String buildOauthOptions(HttpMock issuer) {
    return "oauth-token-url="
        + issuer.url
        + "/token\noauth-client-id=sender\noauth-client-secret=marker:+\n";
  }
}
