package io.keypulse.listener;

import io.keypulse.util.Log;
import java.sql.SQLException;
import java.util.AbstractMap.SimpleEntry;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Supplier;
import java.util.stream.Stream;
import org.keycloak.events.Event;
import org.keycloak.events.admin.AuthDetails;
import org.keycloak.models.ClientModel;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.KeycloakTransactionManager;
import org.keycloak.models.RealmModel;
import org.keycloak.models.RoleModel;
import org.keycloak.models.UserModel;
import org.keycloak.models.utils.KeycloakModelUtils;
import org.keycloak.models.utils.RoleUtils;

/**
 * Reads what an event lacks from Keycloak's model, in the request's own transaction. A failed
 * look-up omits its field, and never the event. A database error also aborts that transaction,
 * which the caller must not take for a success.
 */
final class Lookups {
  private static final String REMOVED_USER = Lookups.class.getName() + ".removed.";
  private static final int MAX_CAUSE_DEPTH = 16;
  private static final String ATTRIBUTE_PREFIX = "attributes.";

  /**
   * Keycloak lists these among a user's attributes, but {@code include} has its own names for them.
   */
  private static final Set<String> BUILT_IN_ATTRIBUTES =
      Set.of("username", "email", "firstName", "lastName");

  private final KeycloakSession session;
  private final boolean reportsRollback;

  /**
   * {@code reportsRollback} says whether a look-up that aborts the transaction fails the request.
   * It is false for an error event, whose request has failed already.
   */
  Lookups(KeycloakSession session, boolean reportsRollback) {
    this.session = session;
    this.reportsRollback = reportsRollback;
  }

  /** Returns true if the look-up fails. */
  boolean listsMainListener(String realmId) {
    return runLookup(() -> hasListener(getRealm(realmId), ListenerMode.MAIN_ID), true);
  }

  static boolean hasListener(RealmModel realm, String listener) {
    return realm.getEventsListenersStream().anyMatch(listener::equals);
  }

  boolean clientExists(Event event) {
    return event.getClientId() != null
        && runLookup(
            () -> getRealm(event.getRealmId()).getClientByClientId(event.getClientId()) != null,
            false);
  }

  String findClientName(AuthDetails actor) {
    return runLookup(
        () -> getRealm(actor.getRealmId()).getClientById(actor.getClientId()).getClientId(), null);
  }

  String getRequestHeader(String name) {
    return runLookup(
        () -> session.getContext().getHttpRequest().getHttpHeaders().getHeaderString(name), null);
  }

  /** Returns null if the realm has no such user. */
  String findUserId(String realmName, String username) {
    return runLookup(
        () -> {
          RealmModel realm = session.realms().getRealmByName(realmName);
          UserModel user =
              runInRealm(realm, () -> session.users().getUserByUsername(realm, username));
          return user == null ? null : user.getId();
        },
        null);
  }

  /** Returns {@code id} if the realm has a user with it, and null otherwise. */
  String confirmUserId(String realmId, String id) {
    return runLookup(
        () -> session.users().getUserById(getRealm(realmId), id) == null ? null : id, null);
  }

  /** Keycloak emits the event of a deletion after it has removed the user. */
  void cacheRemovedUser(UserModel user, List<String> fields) {
    session.setAttribute(REMOVED_USER + user.getId(), new Removed(readUserFields(user, fields)));
  }

  List<Map.Entry<String, String>> findUserFields(String realmId, String id, List<String> fields) {
    if (id == null) {
      return null;
    } else if (session.getAttribute(REMOVED_USER + id) instanceof Removed removed) {
      return removed.fields();
    }
    return runLookup(
        () -> {
          RealmModel realm = getRealm(realmId);
          // Sessions of background jobs have no realm, and some user storage providers require one.
          if (session.getContext().getRealm() == null) {
            session.getContext().setRealm(realm);
          }
          UserModel user = session.users().getUserById(realm, id);
          return user == null ? null : readUserFields(user, fields);
        },
        null);
  }

  /** Returns a pair for each value of each field, and a null value for a field that has none. */
  private List<Map.Entry<String, String>> readUserFields(UserModel user, List<String> fields) {
    List<Map.Entry<String, String>> pairs = new ArrayList<>();
    for (String field : expandWildcards(user, fields)) {
      List<String> values = runLookup(() -> readFieldValues(user, field).toList(), null);
      if (values != null && values.isEmpty()) {
        pairs.add(new SimpleEntry<>(field, null));
      } else if (values != null) {
        values.forEach(value -> pairs.add(new SimpleEntry<>(field, value)));
      }
    }
    return pairs;
  }

  /**
   * Replaces each {@code attributes.<prefix>*} with the user's matching attributes, without
   * duplicates.
   */
  private Set<String> expandWildcards(UserModel user, List<String> fields) {
    Set<String> expanded = new LinkedHashSet<>();
    for (String field : fields) {
      if (!field.endsWith("*")) {
        expanded.add(field);
        continue;
      }
      String prefix = field.substring(0, field.length() - 1);
      for (String name : runLookup(() -> user.getAttributes().keySet(), Set.<String>of())) {
        if ((ATTRIBUTE_PREFIX + name).startsWith(prefix) && !BUILT_IN_ATTRIBUTES.contains(name)) {
          expanded.add(ATTRIBUTE_PREFIX + name);
        }
      }
    }
    return expanded;
  }

  private static Stream<String> readFieldValues(UserModel user, String field) {
    return switch (field) {
      case "username" -> Stream.ofNullable(user.getUsername());
      case "email" -> Stream.ofNullable(user.getEmail());
      case "firstName" -> Stream.ofNullable(user.getFirstName());
      case "lastName" -> Stream.ofNullable(user.getLastName());
      case "roles" ->
          RoleUtils.getDeepUserRoleMappings(user).stream().map(Lookups::getRoleName).sorted();
      case "groups" -> user.getGroupsStream().map(KeycloakModelUtils::buildGroupPath).sorted();
      default -> user.getAttributeStream(field.substring(ATTRIBUTE_PREFIX.length()));
    };
  }

  private static String getRoleName(RoleModel role) {
    return role.getContainer() instanceof ClientModel client
        ? client.getClientId() + ":" + role.getName()
        : role.getName();
  }

  /**
   * User storage providers read the context's realm, and an administrator may belong to another.
   */
  private <T> T runInRealm(RealmModel realm, Supplier<T> lookup) {
    RealmModel requestRealm = session.getContext().getRealm();
    if (requestRealm != null && requestRealm.getId().equals(realm.getId())) {
      return lookup.get();
    }
    session.getContext().setRealm(realm);
    try {
      return lookup.get();
    } finally {
      session.getContext().setRealm(requestRealm);
    }
  }

  private RealmModel getRealm(String id) {
    return session.realms().getRealm(id);
  }

  private <T> T runLookup(Supplier<T> lookup, T fallback) {
    KeycloakTransactionManager manager = session.getTransactionManager();
    boolean couldCommit = manager.isActive() && !manager.getRollbackOnly();
    try {
      return lookup.get();
    } catch (RuntimeException | LinkageError error) {
      if (couldCommit && isDatabaseError(error)) {
        // Hibernate omits this after a timeout, though PostgreSQL then ignores the COMMIT.
        manager.setRollbackOnly();
        Log.LOG.warn("Database error in a look-up; the transaction is rolled back", error);
      } else {
        Log.LOG.debug("A look-up failed; its field is omitted", error);
      }
      return fallback;
    } finally {
      if (reportsRollback && couldCommit && manager.getRollbackOnly()) {
        RollbackGuard.failOnClose(session);
      }
    }
  }

  /** The provider does not link against Hibernate, so its exception is recognized by name. */
  private static boolean isDatabaseError(Throwable error) {
    Throwable cause = error;
    for (int depth = 0; cause != null && depth < MAX_CAUSE_DEPTH; depth++) {
      if (cause.getClass().getName().startsWith("org.hibernate.")
          && cause.getCause() instanceof SQLException) {
        return true;
      }
      cause = cause.getCause();
    }
    return false;
  }

  private record Removed(List<Map.Entry<String, String>> fields) {}
}
