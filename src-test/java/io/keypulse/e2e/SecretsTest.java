package io.keypulse.e2e;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Node;
import io.keypulse.testbed.Pki;
import io.keypulse.testbed.Probe;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Testbed;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.junit.jupiter.api.Test;
import org.keycloak.events.admin.OperationType;
import org.keycloak.events.admin.ResourceType;

/** No secret that Keycloak's admin API takes or returns reaches a message, the spool or the log. */
class SecretsTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final String name = Testbed.createUniqueName("shop");

  /** The secrets that Keycloak has generated. Those that the test supplies contain "marker". */
  private final List<String> secrets = new ArrayList<>(List.of("marker"));

  private void addGeneratedSecret(JsonNode secret) {
    assertTrue(secret.asText().length() >= 20, "Keycloak has returned a secret");
    secrets.add(secret.asText().substring(secret.asText().length() - 20));
  }

  private static String readIfExists(Path file) {
    try {
      return Files.readString(file, ISO_8859_1);
    } catch (NoSuchFileException deleted) {
      return "";
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Test
  void noSecretReachesMessagesSpoolOrLog() throws Exception {
    Keycloak keycloak = SharedKeycloak.get();
    Rest realm = keycloak.createRealm(name, "");
    realm.put(
        "/events/config",
        "{'eventsListeners': ['keypulse', 'probe'], 'adminEventsDetailsEnabled': true}");
    changeUsers(keycloak, realm);
    changeClients(keycloak, realm);
    changeProviders(realm);
    realm.put(
        "",
        "{'smtpServer': {'host': 'mail.invalid', 'from': 'a@example.com', 'auth': 'true', 'user':"
            + " 'u', 'password': 'marker-smtp', 'authTokenClientSecret': 'marker-smtp-oauth'},"
            + " 'accessTokenLifespan': 321}");
    realm.post(
        "/partialImport",
        "{'users': ["
            + Keycloak.buildUserJson("imported")
            + "], 'clients': [{'clientId': 'imported', 'secret': 'marker-imported'}]}");
    realm.create(
        "/groups",
        "{'name': 'last', 'attributes': {'pin': ['marker-pin'], 'note':"
            + " ['jdbc:x://u:marker-url@db/x']}}");

    String topic = "kc-" + name;
    pulsar.findMessage(
        topic,
        message -> Events.parseBody(message).path("representation").asText().contains("\"last\""));
    String spooled =
        Testbed.listFiles(keycloak.home.resolve("data/keypulse")).stream()
            .map(SecretsTest::readIfExists)
            .collect(Collectors.joining());
    String sent = Events.parseBodies(pulsar.readMessages(topic, 20)).toString();
    String unfiltered = readIfExists(keycloak.home.resolve(Probe.JACKSON_FILE));
    assertTrue(
        secrets.stream().filter(unfiltered::contains).count() >= 3, "Keycloak itself leaks these");
    assertTrue(spooled.contains("\"last\""), "the journal is searched before it is compressed");
    Map.of("messages", sent, "spool", spooled, "log", keycloak.program.getLog())
        .forEach((source, text) ->
            secrets.forEach(secret ->
                assertFalse(
                    text.contains(secret),
                    () ->
                        source
                            + ": "
                            + text.substring(
                                Math.max(0, text.indexOf(secret) - 300),
                                text.indexOf(secret) + secret.length()))));
    for (String nonSecret :
        List.of(
            "token_id",
            "accessTokenLifespan\\\":321",
            "jwt.credential.certificate\\\":\\\"MII",
            "ldap.invalid")) {
      assertTrue(sent.contains(nonSecret), nonSecret);
    }
  }

  private void changeUsers(Keycloak keycloak, Rest realm) {
    String user = "/users/" + keycloak.createUser(name, "ada");
    addGeneratedSecret(
        Testbed.parseJson(keycloak.requestToken(name, "ada", Keycloak.PASSWORD).body())
            .get("refresh_token"));
    keycloak.requestToken(name, "ada", "marker-wrong");
    realm.put(user + "/reset-password", "{'type': 'password', 'value': 'marker-reset'}");
    realm.put(user, "{'credentials': [{'type': 'password', 'value': 'marker-updated'}]}");
    String otp =
        "{\"username\": \"otp\", \"credentials\": [{\"type\": \"otp\", \"secretData\":"
            + " \"{\\\"value\\\":\\\"marker-otp\\\"}\", \"credentialData\":"
            + " \"{\\\"subType\\\":\\\"totp\\\"}\"}]}";
    realm.create("/users", otp);
    realm.post(user + "/impersonation", null);
  }

  private void changeClients(Keycloak keycloak, Rest realm) throws Exception {
    String key =
        Files.readString(Path.of(Pki.getPath("client.key"))).replaceAll("-----.*-----|\\s", "");
    secrets.add(key.substring(200, 240));
    ObjectNode attributes =
        Testbed.JSON
            .createObjectNode()
            .put("saml.signing.private.key", key)
            .put("saml.encryption.private.key", key);
    attributes
        .put("client.secret.rotated", "marker-rotated")
        .put("unremarkable", key)
        .put("jwks.string", "{\"keys\":[{\"kty\":\"oct\",\"k\":\"marker-jwk\"}]}");
    ObjectNode json =
        Testbed.JSON
            .createObjectNode()
            .put("clientId", "app")
            .put("secret", "marker-client")
            .put("serviceAccountsEnabled", true);
    String client = "/clients/" + realm.create("/clients", json.set("attributes", attributes));
    keycloak.postForm(
        name,
        "token",
        Map.of(
            "grant_type",
            "client_credentials",
            "client_id",
            "app",
            "client_secret",
            "marker-client"));
    addGeneratedSecret(realm.post(client + "/client-secret", null).get("value"));
    addGeneratedSecret(
        realm.post(client + "/registration-access-token", null).get("registrationAccessToken"));
    JsonNode generated = realm.post(client + "/certificates/jwt.credential/generate", null);
    addGeneratedSecret(generated.get("privateKey"));
    String store =
        "{'format': 'JKS', 'keyAlias': 'a', 'keyPassword': 'marker-key', 'storePassword':"
            + " 'marker-store'}";
    realm.tryCall("POST", client + "/certificates/jwt.credential/generate-and-download", store);
    uploadKeyStore(realm, client + "/certificates/saml.signing/upload");
    realm.put(client, realm.get(client));
    JsonNode initial = realm.post("/clients-initial-access", "{'count': 1}");
    addGeneratedSecret(initial.get("token"));
    Rest registration =
        new Rest(
            keycloak.url + "/realms/" + name + "/clients-registrations",
            () -> initial.get("token").asText());
    addGeneratedSecret(
        registration
            .post(
                "/openid-connect",
                "{'client_name': 'registered', 'redirect_uris': ['https://app.invalid/']}")
            .get("client_secret"));
    realm.delete(client);
  }

  private static void uploadKeyStore(Rest realm, String path) throws Exception {
    StringBuilder form = new StringBuilder();
    Map.of(
            "keystoreFormat",
            "JKS",
            "keyAlias",
            "client",
            "keyPassword",
            Pki.KEY_PASSWORD,
            "storePassword",
            Pki.STORE_PASSWORD)
        .forEach((field, value) ->
            form.append(
                "--part\r\nContent-Disposition: form-data; name=\"%s\"\r\n\r\n%s\r\n"
                    .formatted(field, value)));
    form.append(
        "--part\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.jks\"\r\n\r\n");
    form.append(readIfExists(Path.of(Pki.getPath("client.jks")))).append("\r\n--part--\r\n");
    HttpRequest request =
        HttpRequest.newBuilder(URI.create(realm.base() + path))
            .header("Authorization", "Bearer " + realm.token().get())
            .header("Content-Type", "multipart/form-data; boundary=part")
            .POST(HttpRequest.BodyPublishers.ofString(form.toString(), ISO_8859_1))
            .build();
    assertEquals(
        200, Testbed.HTTP.send(request, HttpResponse.BodyHandlers.discarding()).statusCode());
  }

  private void changeProviders(Rest realm) throws Exception {
    realm.create(
        "/identity-provider/instances",
        "{'alias': 'idp', 'providerId': 'oidc', 'config': {'clientId': 'a', 'clientSecret':"
            + " 'marker-idp', 'clientAuthMethod': 'client_secret_post', 'authorizationUrl':"
            + " 'https://idp.invalid/a', 'tokenUrl': 'https://idp.invalid/t'}}");
    realm.create(
        "/components",
        "{'name': 'ldap', 'providerId': 'ldap', 'providerType':"
            + " 'org.keycloak.storage.UserStorageProvider', 'config': {'enabled': ['false'],"
            + " 'editMode': ['READ_ONLY'], 'vendor': ['other'], 'connectionUrl':"
            + " ['ldap://ldap.invalid'], 'bindCredential': ['marker-ldap']}}");
    ObjectNode rsa =
        (ObjectNode)
            Testbed.parseJson(
                "{'name': 'rsa', 'providerId': 'rsa', 'providerType':"
                    + " 'org.keycloak.keys.KeyProvider'}");
    rsa.putObject("config")
        .putArray("privateKey")
        .add(Files.readString(Path.of(Pki.getPath("client.key"))));
    realm.create("/components", rsa);
    realm.create(
        "/components",
        "{'name': 'hmac', 'providerId': 'hmac-generated', 'providerType':"
            + " 'org.keycloak.keys.KeyProvider', 'config': {'secret':"
            + " ['markermarkermarkermarkermarkermarkermarker00']}}");

    realm.create(
        "/authentication/flows", "{'alias': 'flow', 'providerId': 'basic-flow', 'topLevel': true}");
    realm.create(
        "/authentication/flows/flow/executions/flow",
        "{'alias': 'form', 'type': 'form-flow', 'provider': 'registration-page-form'}");
    String execution =
        realm.create(
            "/authentication/flows/form/executions/execution",
            "{'provider': 'registration-recaptcha-action'}");
    String config =
        "{'alias': 'captcha', 'config': {'site.key': 'public', 'secret.key': 'marker-captcha',"
            + " 'api.key': 'marker-api'}}";
    realm.put(
        "/authentication/config/"
            + realm.create("/authentication/executions/" + execution + "/config", config),
        config);
  }

  @Test
  void deadLettersAreRedactedAndInvalidJsonIsWithheld() {
    String topic = Testbed.createUniqueName("topic");
    Path failingTemplate = Testbed.createFile("failing.j2", "{{ 1 // 0 }}");
    String settings =
        "routes=broken\nroute-broken-url=%s\nroute-broken-format=template\nroute-broken-template-file=%s\n"
            .formatted(pulsar.url, failingTemplate);
    Path home = Testbed.createDirectory("home");
    try (Node node = new Node(home, settings)) {
      for (String json : List.of("{\"secret\":\"marker\"}", "secret=marker")) {
        node.commit(
            Events.createAdminEvent(
                "shop", ResourceType.CLIENT, OperationType.UPDATE, "clients/1", json));
      }
      node.awaitCounter("broken", "deadLettered", 2);
    }
    // Dead letters are compressed, so they are read from the dead-letter topic.
    try (Node node =
        new Node(
            home,
            "routes=broken\nroute-broken-url="
                + pulsar.url
                + "\nroute-broken-dead-letter-topic="
                + topic)) {
      String recordsAndLog =
          Events.parseBodies(pulsar.readMessages(topic, 2)).toString() + node.getLog();
      assertTrue(
          recordsAndLog.contains("**********")
              && recordsAndLog.contains("withheld")
              && !recordsAndLog.contains("marker"),
          recordsAndLog);
    }
  }
}
