package io.keypulse.e2e;

import static io.keypulse.testbed.EventSink.IN_DOUBT;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.testbed.EventSink;
import io.keypulse.testbed.Keycloak;
import io.keypulse.testbed.LdapServer;
import io.keypulse.testbed.Postgres;
import io.keypulse.testbed.ProviderJars;
import io.keypulse.testbed.Relay;
import io.keypulse.testbed.Rest;
import io.keypulse.testbed.Testbed;
import java.sql.SQLException;
import java.util.List;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.AfterParameterizedClassInvocation;
import org.junit.jupiter.params.BeforeParameterizedClassInvocation;
import org.junit.jupiter.params.Parameter;
import org.junit.jupiter.params.ParameterizedClass;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Failing transactions in a real Keycloak, with PostgreSQL behind a relay. */
@ParameterizedClass
@ValueSource(strings = {Keycloak.NEWEST, Keycloak.OLDEST})
class TransactionTest {
  private static Postgres database;
  private static Relay relay;
  private static EventSink sink;
  private static Keycloak keycloak;

  @Parameter String distribution;

  private final String realmName = Testbed.createUniqueName("realm");
  private Rest realm;

  @BeforeParameterizedClassInvocation
  static void startServers(String distribution) {
    database = new Postgres();
    relay = new Relay(Testbed.findFreePort(), database.port).open();
    sink = new EventSink();
    keycloak =
        new Keycloak(
            Keycloak.Build.of(distribution, "--db=postgres").with(ProviderJars.getProbeJar()));
    keycloak.environment.put("KC_DB_URL", Postgres.buildUrl(relay.port));
    String events = "events=REALM_ROLE_CREATE, USER_CREATE, USER_UPDATE, UPDATE_PROFILE\n";
    keycloak.configureKeypulse(sink.getSettings() + events + "include=groups").start();
  }

  @AfterParameterizedClassInvocation
  static void stopServers() {
    keycloak.close();
    sink.close();
    relay.close();
    database.close();
  }

  @BeforeEach
  void createRealm() {
    realm = keycloak.createRealm(realmName, "");
    realm.put("/events/config", "{'eventsListeners': ['keypulse', 'probe']}");
  }

  @Test
  void lostCommitReplyIsInDoubt() throws Exception {
    relay.cutConnectionsAt("lost-reply", "COMMIT");
    assertTrue(createRole("lost-reply", "") >= 400);
    assertTrue(isRoleStored("lost-reply"));
    assertEquals(List.of("lost-reply" + IN_DOUBT), awaitPublished());
  }

  @Test
  void connectionLostBeforeCommitIsSilent() throws Exception {
    relay.cutConnectionsAt("lost-insert", "INSERT");
    assertTrue(createRole("lost-insert", "") >= 400);
    assertFalse(isRoleStored("lost-insert"));
    assertEquals(List.of(), awaitPublished());
  }

  @Test
  void constraintViolationIsSilent() throws Exception {
    assertTrue(createRole("too-long", "x".repeat(400)) >= 400);
    assertFalse(isRoleStored("too-long"));
    assertEquals(List.of(), awaitPublished());
  }

  @Test
  void deferredConstraintViolationIsSilent() throws Exception {
    database.execute(
        """
        create function reject_role() returns trigger language plpgsql
          as 'begin raise check_violation; end';
        create constraint trigger reject_role after insert on keycloak_role initially deferred
          for each row when (new.name = 'deferred') execute function reject_role()
        """);
    assertTrue(createRole("deferred", "") >= 400);
    assertFalse(isRoleStored("deferred"));
    assertEquals(List.of(), awaitPublished());
  }

  @Test
  void committedChangeIsPublishedThoughAnotherParticipantFails() throws Exception {
    assertTrue(createRole("probe-fail-main", "") >= 400);
    assertTrue(isRoleStored("probe-fail-main"));
    assertEquals(List.of("probe-fail-main"), awaitPublished());
  }

  /** No route matches a group's event, so the probe's event is the first of its transaction. */
  @Test
  void firstEventDuringOrAfterCompletionSharesTheOutcome() {
    for (String scenario :
        List.of(
            "emit-in-prepare",
            "emit-in-failing-prepare",
            "emit-after-completion",
            "emit-after-rollback")) {
      realm.tryCall("POST", "/groups", "{'name': 'probe-" + scenario + "'}");
    }
    assertEquals(List.of("probe-emit-in-prepare", "probe-emit-after-completion"), awaitPublished());
    assertEquals(
        List.of("probe-emit-after-completion", "probe-emit-in-prepare"),
        realm.get("/groups").findValuesAsText("name"));
  }

  /**
   * Hibernate marks the transaction rollback-only after the first error, but not after a timeout.
   */
  @ParameterizedTest
  @ValueSource(strings = {"io_error", "query_canceled"})
  void databaseErrorInLookupFailsTheRequest(String condition) throws Exception {
    String userId = realm.create("/users", "{'username': 'ada', 'lastName': 'Byron'}");
    database.execute(
        """
        create or replace function fail() returns boolean stable language plpgsql as 'begin raise %s; end';
        alter table user_group_membership rename to hidden_membership;
        create view user_group_membership as select * from hidden_membership where fail()
        """
            .formatted(condition));
    int status;
    try {
      status = realm.tryCall("POST", "/users", "{'username': 'grace'}").statusCode();
    } finally {
      database.execute(
          "drop view user_group_membership; alter table hidden_membership rename to"
              + " user_group_membership");
    }
    assertEquals(List.of("ada"), realm.get("/users").findValuesAsText("username"));
    assertEquals(500, status);
    assertEquals(List.of(userId), awaitPublished());
  }

  @Test
  void updateThatLdapRejectsIsInDoubt() throws Exception {
    try (LdapServer ldap = new LdapServer()) {
      realm.create("/components", ldap.buildComponentJson());
      String userId = realm.get("/users?username=ada").at("/0/id").asText();
      realm.put("/users/" + userId, "{'lastName': 'King'}");
      ldap.rejectsUpdates = true;
      assertTrue(
          realm.tryCall("PUT", "/users/" + userId, "{'lastName': 'Lovelace'}").statusCode() >= 400);
      assertEquals("King", ldap.getLastName());
      assertEquals(List.of(userId, userId + IN_DOUBT), awaitPublished());
    }
  }

  private int createRole(String name, String description) {
    String role = "{'name': '%s', 'description': '%s'}".formatted(name, description);
    return realm.tryCall("POST", "/roles", role).statusCode();
  }

  private boolean isRoleStored(String name) throws SQLException {
    return database.queryColumn("select name from keycloak_role").contains(name);
  }

  /** Returns the role name, user id or probe scenario of each event of this test's realm. */
  private List<String> awaitPublished() {
    assertEquals(201, createRole("last", ""));
    String prefix = realmName + "/";
    return sink.awaitLabelsBefore(prefix + "last", TransactionTest::getLabel).stream()
        .filter(label -> label.startsWith(prefix))
        .map(label -> label.substring(prefix.length()))
        .toList();
  }

  private static String getLabel(JsonNode event) {
    String target =
        event.at(event.has("resourcePath") ? "/resourcePath" : "/details/scenario").asText();
    return event.get("realmName").asText() + "/" + target.replaceAll(".*/", "");
  }
}
