package io.keypulse.e2e;

import static org.junit.jupiter.api.Assertions.assertAll;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.Events;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.Pulsar;
import io.keypulse.testbed.RealmFixture;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.SharedKeycloak;
import io.keypulse.testbed.Testbed;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.pulsar.client.api.Message;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;

/** The type, subject, key and actor of the events that a real Keycloak emits for each action. */
class EventMeaningTest {
  private final Pulsar pulsar = Pulsar.shared();
  private final Keycloak keycloak = SharedKeycloak.get();
  private final RealmFixture realm = new RealmFixture(keycloak, "typed", false);
  private final Rest admin = realm.admin;
  private final String topic = "typed-" + realm.name;
  private final String administrator =
      "master/"
          + keycloak.admin.get("/master/users?exact=true&username=admin").at("/0/id").asText();

  /** The expected events, in the order of the actions. */
  private final List<Row> table = new ArrayList<>();

  /** {@code actor} is a realm and a user id. {@code subject} is null if no user is concerned. */
  private record Row(String type, String subject, String key, String actor) {}

  @Test
  void eventsHaveExpectedTypeSubjectKeyAndActor() {
    // The fixture's own call.
    expectResource("USER_PROFILE_UPDATE", "users/profile");
    String user = keycloak.createUser(realm.name, "ada");
    expectUser("USER_CREATE", user, administrator);

    changeUser(user);
    changeOrganization(user);
    changeConfiguration();
    String importedUser = importResources();
    String scimUser = provisionOverScim();
    useAccountApi(user);
    impersonate(user);
    admin.delete("/users/" + user);
    expectUser("USER_DELETE", user, administrator);

    List<Message<byte[]>> messages = pulsar.readMessages(topic, table.size());
    assertEquals(formatRows(table), formatRows(messages.stream().map(this::parseRow).toList()));
    assertAll(messages.stream().map(this::checkIncludedUser));

    // A filter on USER_CREATE gets every new user and no link. The JSON body is Keycloak's own.
    List<Message<byte[]>> created = pulsar.readMessages("new-users-" + realm.name, 3);
    assertEquals(
        List.of(user, importedUser, scimUser), created.stream().map(Message::getKey).toList());
    assertEquals("REALM", Events.parseBody(created.get(1)).get("resourceType").asText());
  }

  @Test
  void includeWildcardAddsEachAttributeOnce() {
    admin.create(
        "/users", "{'username': 'ada', 'attributes': {'tier': ['gold'], 'tags': ['a', 'b']}}");
    JsonNode user = Events.parseBody(pulsar.readMessages(topic, 2).get(1)).at("/data/subject/user");
    Set<String> tags = new HashSet<>();
    user.at("/attributes/tags").forEach(tag -> tags.add(tag.asText()));
    assertEquals(Set.of("a", "b"), tags);
    assertEquals(Testbed.parseJson("['gold']"), user.at("/attributes/tier"));
    assertEquals(2, user.get("attributes").size(), user.toString());
  }

  private void changeUser(String user) {
    String path = "/users/" + user;
    String link = path + "/federated-identity/" + RealmFixture.IDENTITY_PROVIDER;
    admin.call("POST", link, "{'userId': '7', 'userName': 'ada7'}");
    expectUser("FEDERATED_IDENTITY_CREATE", user, administrator);
    admin.delete(link);
    expectUser("FEDERATED_IDENTITY_DELETE", user, administrator);

    String group = admin.create("/groups", "{'name': 'staff'}");
    expectResource("GROUP_CREATE", "groups/" + group);
    admin.put(path + "/groups/" + group, null);
    expectUser("GROUP_MEMBERSHIP_CREATE", user, administrator);
    admin.put("/default-groups/" + group, null);
    expectResource("DEFAULT_GROUP_CREATE", "default-groups/" + group);
    admin.delete("/default-groups/" + group);
    expectResource("DEFAULT_GROUP_DELETE", "default-groups/" + group);

    admin.call(
        "POST", path + "/role-mappings/realm", "[" + admin.get("/roles/offline_access") + "]");
    expectUser("REALM_ROLE_MAPPING_CREATE", user, administrator);
    admin.call("POST", path + "/logout", null);
    expectUser("USER_ACTION", user, administrator);
  }

  private void changeOrganization(String user) {
    String organization =
        "/organizations/"
            + admin.create(
                "/organizations", "{'name': 'acme', 'domains': [{'name': 'acme.invalid'}]}");
    expectResource("ORGANIZATION_CREATE", organization.substring(1));
    admin.call("POST", organization + "/members", user);
    expectUser("ORGANIZATION_MEMBERSHIP_CREATE", user, administrator);
    admin.delete(organization + "/members/" + user);
    expectUser("ORGANIZATION_MEMBERSHIP_DELETE", user, administrator);
    admin.delete(organization);
    expectResource("ORGANIZATION_DELETE", organization.substring(1));
  }

  private void changeConfiguration() {
    admin.create("/roles", "{'name': 'lead'}");
    expectResource("REALM_ROLE_CREATE", "roles/lead");
    String composites = "[" + admin.get("/roles/offline_access") + "]";
    admin.call("POST", "/roles/lead/composites", composites);
    expectResource("REALM_ROLE_COMPOSITE_CREATE", "roles/lead");
    admin.call("DELETE", "/roles/lead/composites", composites);
    expectResource("REALM_ROLE_COMPOSITE_DELETE", "roles/lead");

    String scope =
        admin.create("/client-scopes", "{'name': 'orders', 'protocol': 'openid-connect'}");
    expectResource("CLIENT_SCOPE_CREATE", "client-scopes/" + scope);
    admin.put("/default-optional-client-scopes/" + scope, null);
    expectResource("DEFAULT_CLIENT_SCOPE_CREATE", "default-optional-client-scopes/" + scope);

    String client = admin.create("/clients", "{'clientId': 'app'}");
    expectResource("CLIENT_CREATE", "clients/" + client);
    admin.delete("/clients/" + client + "/client-secret/rotated");
    expectResource("CLIENT_ACTION", "clients/" + client);
  }

  private String importResources() {
    String user = importResource("'users': [{'username': 'imported'}]");
    expectUser("USER_CREATE", user, administrator);
    expectResource(
        "GROUP_CREATE", "groups/" + importResource("'groups': [{'name': 'a', 'path': '/a'}]"));
    expectResource(
        "CLIENT_CREATE",
        "clients/" + importResource("'clients': [{'clientId': 'a', 'name': 'A'}]"));
    expectResource(
        "CLIENT_ROLE_CREATE",
        "clients/" + importResource("'roles': {'client': {'a': [{'name': 'b'}]}}"));
    expectResource(
        "REALM_ROLE_CREATE", "realms/" + importResource("'roles': {'realm': [{'name': 'a'}]}"));
    expectResource(
        "IDENTITY_PROVIDER_CREATE",
        "identity-provider-settings/"
            + importResource("'identityProviders': [{'alias': 'a', 'providerId': 'github'}]"));
    return user;
  }

  private String importResource(String members) {
    return admin.post("/partialImport", "{" + members + "}").at("/results/0/id").asText();
  }

  private String provisionOverScim() {
    Rest scim = realm.createScimApi();
    String serviceAccount = realm.name + "/" + realm.serviceAccountId;
    expectUser("CLIENT_LOGIN", realm.serviceAccountId, serviceAccount);
    String body =
        "{'schemas': ['%s'], 'userName': 'grace', 'emails': [{'value': 'grace@example.com'}], 'name': {'givenName': 'G', 'familyName': 'H'}}"
            .formatted(RealmFixture.SCIM_USER_SCHEMA);
    String user = scim.post("/Users", body).get("id").asText();
    expectUser("USER_CREATE", user, serviceAccount);
    scim.call(
        "PATCH",
        "/Users/" + user,
        "{'schemas': ['urn:ietf:params:scim:api:messages:2.0:PatchOp'],"
            + " 'Operations': [{'op': 'replace', 'path': 'active', 'value': true}]}");
    expectUser("USER_UPDATE", user, serviceAccount);
    body = "{'schemas': ['urn:ietf:params:scim:schemas:core:2.0:Group'], 'displayName': 'scim'}";
    String group = scim.post("/Groups", body).get("id").asText();
    table.add(new Row("GROUP_CREATE", null, "scim/v2/Groups/" + group, serviceAccount));
    scim.delete("/Users/" + user);
    expectUser("USER_DELETE", user, serviceAccount);
    return user;
  }

  private void useAccountApi(String user) {
    String self = realm.name + "/" + user;
    Rest account = realm.createAccountApi("ada");
    expectUser("LOGIN", user, self);
    account.call(
        "POST",
        "/",
        "{'username': 'ada', 'email': 'ada@example.com', 'firstName': 'A', 'lastName': 'L'}");
    expectUser("UPDATE_PROFILE", user, self);
  }

  private void impersonate(String user) {
    admin.post("/users/" + user + "/impersonation", null);
    expectUser("IMPERSONATE", user, administrator);

    String serviceAccount = realm.name + "/" + realm.serviceAccountId;
    String token = realm.logInServiceAccount();
    expectUser("CLIENT_LOGIN", realm.serviceAccountId, serviceAccount);
    String grantType = "urn:ietf:params:oauth:grant-type:token-exchange";
    realm.getAccessToken(
        Map.of("grant_type", grantType, "subject_token", token, "requested_subject", "ada"));
    expectUser("TOKEN_EXCHANGE", user, serviceAccount);
    realm.getAccessToken(
        Map.of(
            "grant_type",
            grantType,
            "subject_token",
            token,
            "subject_token_type",
            "urn:ietf:params:oauth:token-type:access_token"));
    expectUser("TOKEN_EXCHANGE", realm.serviceAccountId, serviceAccount);
  }

  private void expectUser(String type, String userId, String actor) {
    table.add(new Row(type, userId, userId, actor));
  }

  private void expectResource(String type, String key) {
    table.add(new Row(type, null, key, administrator));
  }

  private Row parseRow(Message<byte[]> message) {
    JsonNode data = Events.parseBody(message).get("data");
    assertEquals(message.getProperty("eventtype"), data.get("type").asText());
    return new Row(
        data.get("type").asText(),
        data.at("/subject/userId").textValue(),
        message.getKey(),
        data.at("/actor/realm").asText() + "/" + data.at("/actor/userId").asText());
  }

  /** {@code include} finds every subject, and the realm's representations stay private. */
  private Executable checkIncludedUser(Message<byte[]> message) {
    JsonNode data = Events.parseBody(message).get("data");
    return () -> {
      assertEquals(
          data.at("/subject/userId").isTextual(),
          data.at("/subject/user/username").isTextual(),
          data.toString());
      assertEquals("null", data.get("representation").toString());
    };
  }

  private static String formatRows(List<Row> rows) {
    return String.join("\n", rows.stream().map(Row::toString).toList());
  }
}
