package io.keypulse.testbed;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.pulsar.client.api.Message;
import org.keycloak.events.Event;
import org.keycloak.events.EventType;
import org.keycloak.events.admin.AdminEvent;
import org.keycloak.events.admin.AuthDetails;
import org.keycloak.events.admin.OperationType;
import org.keycloak.events.admin.ResourceType;

/** Events shaped like Keycloak's, and checks on what arrives. */
public final class Events {
  private static final String REALM_ID = "5f0c6c1e-7a43-4d0b-9c55-2b7de1f0a8c4";
  private static final List<String> CLIENTS =
      List.of("storefront", "mobile-app", "back-office", "partner-api");

  private Events() {}

  public static Event createEvent(EventType type, String realm, String userId) {
    return createEvent(type, realm, userId, java.util.concurrent.ThreadLocalRandom.current());
  }

  /** About 600 bytes of JSON, as a password grant's. */
  public static Event createEvent(EventType type, String realm, String userId, Random random) {
    Event event = new Event();
    event.setId(createUuid(random));
    event.setTime(System.currentTimeMillis());
    event.setType(type);
    event.setRealmId(REALM_ID);
    event.setRealmName(realm);
    event.setClientId(CLIENTS.get(random.nextInt(CLIENTS.size())));
    event.setUserId(userId);
    event.setSessionId(createRandomText(random, 24));
    event.setIpAddress("203.0." + random.nextInt(256) + "." + random.nextInt(256));
    event.setError(type.name().endsWith("_ERROR") ? "invalid_user_credentials" : null);
    Map<String, String> details = new HashMap<>();
    details.put("auth_method", "openid-connect");
    details.put("token_id", "onrtro:" + createUuid(random));
    details.put("grant_type", "password");
    details.put("refresh_token_type", "Refresh");
    details.put("scope", "profile email");
    details.put("refresh_token_id", createUuid(random));
    details.put("client_auth_method", "client-secret");
    details.put("username", "user-" + Math.abs(String.valueOf(userId).hashCode() % 100_000));
    event.setDetails(details);
    return event;
  }

  public static Event createLogin(String realm, String userId) {
    return createEvent(EventType.LOGIN, realm, userId);
  }

  public static Event createLogin() {
    return createLogin("shop", "u");
  }

  /** A login with a detail of so many characters, which hardly compress. */
  public static Event createLargeLogin(String realm, String userId, int size) {
    Event event = createLogin(realm, userId);
    event.getDetails().put("padding", createRandomText(new Random(size), size));
    return event;
  }

  public static List<Event> createLogins(String realm, int count, int users) {
    Random random = new Random();
    return IntStream.range(0, count)
        .mapToObj(i -> createLogin(realm, createUserId(random.nextInt(users))))
        .toList();
  }

  public static String createUserId(int number) {
    return createUuid(new Random(number * 0x9E3779B97F4A7C15L));
  }

  public static AdminEvent createAdminEvent(
      String realm, ResourceType resource, OperationType operation, String path, String json) {
    AuthDetails actor = new AuthDetails();
    actor.setRealmId("master-id");
    actor.setRealmName("master");
    actor.setClientId("admin-client-id");
    actor.setUserId("administrator");
    actor.setIpAddress("198.51.100.7");
    AdminEvent event = new AdminEvent();
    event.setId(UUID.randomUUID().toString());
    event.setTime(System.currentTimeMillis());
    event.setRealmId(REALM_ID);
    event.setRealmName(realm);
    event.setAuthDetails(actor);
    event.setResourceType(resource);
    event.setOperationType(operation);
    event.setResourcePath(path);
    event.setRepresentation(json);
    return event;
  }

  public static AdminEvent createUserCreation(String realm, String userId) {
    String json = "{\"username\":\"ada\",\"email\":\"ada@example.com\",\"enabled\":true}";
    return createAdminEvent(
        realm, ResourceType.USER, OperationType.CREATE, "users/" + userId, json);
  }

  /** Lower case and digits only, so that no piece of it looks like a secret. */
  public static String createRandomText(Random random, int length) {
    byte[] bytes = new byte[length];
    random.nextBytes(bytes);
    return Base64.getUrlEncoder()
        .encodeToString(bytes)
        .substring(0, length)
        .toLowerCase(java.util.Locale.ROOT);
  }

  public static JsonNode parseBody(Message<byte[]> message) {
    return Testbed.parseJson(message.getData());
  }

  public static List<String> getTypes(List<Message<byte[]>> messages) {
    return messages.stream().map(message -> message.getProperty("eventtype")).toList();
  }

  public static List<JsonNode> parseBodies(List<Message<byte[]>> messages) {
    return messages.stream().map(Events::parseBody).toList();
  }

  /** Each event has arrived, and first in its user's order. Repeats may follow. */
  public static void assertDelivered(List<Event> sent, List<JsonNode> arrived) {
    List<JsonNode> firsts = arrived.stream().distinct().toList();
    assertEquals(sent.size(), firsts.size(), "distinct events");
    Map<String, List<String>> arrivedIds =
        groupByUser(firsts, body -> body.get("userId").asText(), body -> body.get("id").asText());
    groupByUser(sent, Event::getUserId, Event::getId)
        .forEach((user, ids) -> assertEquals(ids, arrivedIds.get(user), user));
  }

  public static void assertDeliveredOnce(List<Event> sent, List<JsonNode> arrived) {
    assertDelivered(sent, arrived);
    assertEquals(sent.size(), arrived.size(), "messages, repeats included");
  }

  private static <T> Map<String, List<String>> groupByUser(
      List<T> all, Function<T, String> user, Function<T, String> id) {
    return all.stream()
        .collect(Collectors.groupingBy(user, Collectors.mapping(id, Collectors.toList())));
  }

  private static String createUuid(Random random) {
    return new UUID(random.nextLong(), random.nextLong()).toString();
  }
}
