package io.keypulse.e2e;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.RealmFixture;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Testbed;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.net.http.HttpResponse.BodyHandlers;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.pulsar.client.api.Message;
import org.junit.jupiter.api.Test;

/**
 * Enters a marker wherever a user or an administrator can describe a person, on a real Keycloak.
 */
class PersonalDataTest {
  /**
   * Each of these reaches a route without privacy options, which shows that the test entered it.
   */
  private static final List<String> MARKED_INPUTS =
      List.of(
          "username",
          "email",
          "first",
          "last",
          "mobile",
          "national",
          "json",
          "link-id",
          "link-name",
          "imported",
          "scim-name",
          "scim-email",
          "scim-given",
          "changed",
          "account",
          "query",
          "registered",
          "mistyped",
          "client",
          "redirect",
          "subject",
          "contact");

  private final Pulsar pulsar = Pulsar.shared();
  private final Keycloak keycloak = SharedKeycloak.get();
  private final RealmFixture realm = new RealmFixture(keycloak, "private", true);
  private final Rest admin = realm.admin;

  @Test
  void noMarkerPassesDropOrPseudonymize() throws Exception {
    administerUser();
    provisionOverScim();
    useAccountApi();
    register();
    sendInvalidRequests();
    admin.create("/groups", "{'name': 'end-of-test'}");

    String plainTopic = "kc-" + realm.name;
    pulsar.findMessage(plainTopic, message -> formatMessage(message).contains("end-of-test"));
    List<Message<byte[]>> plain = pulsar.readMessages(plainTopic, 1);
    String plainText = formatMessages(plain);
    for (String input : MARKED_INPUTS) {
      assertTrue(plainText.contains("marker-" + input), input);
    }

    List<Message<byte[]>> dropped = pulsar.readMessages("dropped-" + realm.name, plain.size());
    assertAbsent(Set.of("marker"), dropped);
    String droppedText = formatMessages(dropped);
    assertTrue(droppedText.contains("\"redirect_uri\":\"https://app.invalid/callback\""));
    assertTrue(droppedText.contains("\"attributes\":{\"tier\":[\"gold\"]}"), "keep-fields=tier");

    List<Message<byte[]>> pseudonymized =
        pulsar.readMessages("pseudonymized-" + realm.name, plain.size());
    assertAbsent(Set.of("marker"), pseudonymized);
    assertAbsent(collectUserAndSessionIds(plain), pseudonymized);
    assertEquals(countKeys(plain), countKeys(pseudonymized), "each user keeps one key");
  }

  private void administerUser() {
    String user =
        admin.create(
            "/users",
            """
            {'username': 'marker-username', 'email': 'marker-email@example.com', 'enabled': true,
             'firstName': 'marker-first', 'lastName': 'marker-last',
             'credentials': [{'type': 'password', 'value': '%s', 'userLabel': 'marker-label'}],
             'attributes': {'tier': ['gold'], 'mobile': ['marker-mobile'], 'nationalId': ['marker-national'],
               'displayName': ['marker-display'], 'type': ['marker-type'],
               'profile': ['{\\'a\\': \\'marker-json\\'}']}}
            """
                .formatted(Keycloak.PASSWORD));
    admin.call(
        "POST",
        "/users/" + user + "/federated-identity/" + RealmFixture.IDENTITY_PROVIDER,
        "{'userId': 'marker-link-id', 'userName': 'marker-link-name'}");
    admin.put("/users/" + user, admin.get("/users/" + user));
    admin.put("/users/" + user + "/groups/" + admin.create("/groups", "{'name': 'staff'}"), null);
    admin.post("/users/" + user + "/impersonation", null);

    String organization =
        "/organizations/"
            + admin.create(
                "/organizations", "{'name': 'acme', 'domains': [{'name': 'acme.invalid'}]}");
    admin.call("POST", organization + "/members", user);
    admin.delete(organization + "/members/" + user);
    admin.delete(organization);

    admin.post(
        "/partialImport",
        "{'users': [{'username': 'marker-imported', 'attributes': {'mobile':"
            + " ['marker-mobile']}}]}");
    admin.delete("/users/" + realm.findUserId("marker-imported"));
    admin.create(
        "/clients",
        "{'clientId': 'app', 'description': 'Ask marker-contact@example.com',"
            + " 'attributes': {'owner': '{\\'email\\': \\'marker-owner\\'}'}}");
  }

  private void provisionOverScim() {
    Rest scim = realm.createScimApi();
    String body =
        """
        {'schemas': ['%s'], 'userName': 'marker-scim-name', 'displayName': 'marker-scim-display',
         'externalId': 'marker-scim-external', 'emails': [{'value': 'marker-scim-email@example.com'}],
         'name': {'givenName': 'marker-scim-given', 'familyName': 'marker-scim-family',
           'formatted': 'marker-scim-formatted'}}
        """
            .formatted(RealmFixture.SCIM_USER_SCHEMA);
    String user = scim.post("/Users", body).get("id").asText();
    scim.delete("/Users/" + user);
  }

  private void useAccountApi() {
    realm
        .createAccountApi("marker-username")
        .call(
            "POST",
            "/",
            """
            {'username': 'marker-username', 'email': 'marker-changed@example.com',
             'firstName': 'marker-changed', 'lastName': 'marker-changed',
             'attributes': {'mobile': ['marker-account'], 'scope': ['marker-account']}}
            """);
  }

  private void register() throws Exception {
    try (HttpClient browser = HttpClient.newHttpClient()) {
      String url =
          buildAuthorizationUrl(
              "registrations", "https://app.invalid/callback%3Femail%3Dmarker-query@example.com");
      HttpResponse<String> form =
          browser.send(HttpRequest.newBuilder(URI.create(url)).build(), BodyHandlers.ofString());
      Matcher action = Pattern.compile("action=\"([^\"]+)\"").matcher(form.body());
      assertTrue(action.find(), form.body());
      // The JDK's cookie manager would not return secure cookies over HTTP.
      String cookies =
          form.headers().allValues("Set-Cookie").stream()
              .map(cookie -> cookie.split(";")[0])
              .collect(Collectors.joining("; "));
      String fields =
          "username=marker-registered&email=marker-registered@example.com&firstName=marker-first"
              + "&lastName=marker-last&password=a-password&password-confirm=a-password";
      HttpRequest submission =
          HttpRequest.newBuilder(URI.create(action.group(1).replace("&amp;", "&")))
              .header("Cookie", cookies)
              .header("Content-Type", "application/x-www-form-urlencoded")
              .POST(BodyPublishers.ofString(fields))
              .build();
      assertEquals(302, browser.send(submission, BodyHandlers.discarding()).statusCode());
    }
  }

  private void sendInvalidRequests() throws Exception {
    keycloak.requestToken(realm.name, "marker-mistyped", "wrong");
    keycloak.postForm(
        realm.name, "token", Map.of("grant_type", "password", "client_id", "marker-client"));
    realm.requestToken(Map.of("grant_type", "marker-grant"));
    realm.requestToken(Map.of("grant_type", "client_credentials", "scope", "marker-scope"));
    realm.requestToken(
        Map.of(
            "grant_type", "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_subject", "marker-subject"));
    URI invalid = URI.create(buildAuthorizationUrl("auth", "https://marker-redirect.invalid/"));
    assertEquals(
        400,
        Testbed.HTTP
            .send(HttpRequest.newBuilder(invalid).build(), BodyHandlers.discarding())
            .statusCode());
  }

  private String buildAuthorizationUrl(String endpoint, String redirectUri) {
    return "%s/protocol/openid-connect/%s?response_type=code&login_hint=marker-hint&client_id=%s&redirect_uri=%s"
        .formatted(realm.url, endpoint, RealmFixture.CLIENT, redirectUri);
  }

  private static Set<String> collectUserAndSessionIds(List<Message<byte[]>> messages) {
    Set<String> ids = new HashSet<>();
    for (Message<byte[]> message : messages) {
      JsonNode body = Events.parseBody(message);
      for (String pointer :
          List.of("/userId", "/authDetails/userId", "/sessionId", "/details/code_id")) {
        if (body.at(pointer).isTextual()) {
          ids.add(body.at(pointer).asText());
        }
      }
      if (message.getProperty("eventtype").equals("USER_CREATE")) {
        ids.add(message.getKey());
      }
    }
    assertTrue(ids.size() >= 8, ids.toString());
    return ids;
  }

  private static long countKeys(List<Message<byte[]>> messages) {
    return messages.stream()
        .filter(message -> !message.getProperty("eventtype").endsWith("_ERROR"))
        .map(Message::getKey)
        .distinct()
        .count();
  }

  private static void assertAbsent(Set<String> values, List<Message<byte[]>> messages) {
    for (Message<byte[]> message : messages) {
      String text = formatMessage(message);
      for (String value : values) {
        assertFalse(text.contains(value), () -> value + " is in " + text);
      }
    }
  }

  private static String formatMessages(List<Message<byte[]>> messages) {
    return messages.stream().map(PersonalDataTest::formatMessage).collect(Collectors.joining("\n"));
  }

  private static String formatMessage(Message<byte[]> message) {
    return message.getKey()
        + " "
        + message.getProperties()
        + " "
        + new String(message.getData(), UTF_8);
  }
}
