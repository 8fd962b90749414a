package io.keypulse.listener;

import io.keypulse.util.Log;
import jakarta.transaction.Transaction;
import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.keycloak.models.KeycloakTransaction;
import org.keycloak.models.KeycloakTransactionManager;

/**
 * Reads what the SPI does not expose from the fields of {@code DefaultKeycloakTransactionManager}
 * and {@code JtaTransactionWrapper}, which are the same from Keycloak 26.0 to 27. It writes none.
 * If a field is missing, the result is the one that loses no event.
 */
final class TransactionInspector {
  private static final String LDAP_PARTICIPANT =
      "org.keycloak.storage.ldap.mappers.LDAPTransaction";

  private static final String COMPLETED = "completed";
  private static final String MAIN_PARTICIPANTS = "transactions";
  private static final String AFTER_COMPLETION_PARTICIPANTS = "afterCompletion";
  private static final String JTA_TRANSACTION = "ut";
  private static final List<String> FIELD_NAMES =
      List.of(COMPLETED, MAIN_PARTICIPANTS, AFTER_COMPLETION_PARTICIPANTS, JTA_TRANSACTION);

  private static final ClassValue<Map<String, Field>> FIELDS =
      new ClassValue<>() {
        @Override
        protected Map<String, Field> computeValue(Class<?> type) {
          return findFields(type);
        }
      };

  private static final AtomicBoolean HAS_WARNED = new AtomicBoolean();

  private TransactionInspector() {}

  /** Whether {@code commit()} or {@code rollback()} was called, even if it has not yet returned. */
  static boolean hasCompletionBegun(KeycloakTransactionManager manager) {
    return Boolean.TRUE.equals(readManagerField(manager, COMPLETED));
  }

  /** Returns {@code IN_DOUBT} if {@code manager} has no JTA transaction. */
  static TransactionOutcome getDatabaseOutcome(KeycloakTransactionManager manager) {
    Transaction newest = null;
    for (Object participant : getParticipants(manager, MAIN_PARTICIPANTS)) {
      if (readField(participant, JTA_TRANSACTION) instanceof Transaction transaction) {
        newest = transaction;
      }
    }
    return newest == null ? TransactionOutcome.IN_DOUBT : JtaOutcomes.getOutcome(newest);
  }

  /**
   * The participants that write to LDAP after the database has committed. One whose write has
   * failed stays active.
   */
  static List<KeycloakTransaction> findLdapParticipants(KeycloakTransactionManager manager) {
    List<KeycloakTransaction> found = new ArrayList<>(0);
    for (Object participant : getParticipants(manager, AFTER_COMPLETION_PARTICIPANTS)) {
      if (participant.getClass().getName().equals(LDAP_PARTICIPANT)) {
        found.add((KeycloakTransaction) participant);
      }
    }
    return found;
  }

  private static List<?> getParticipants(KeycloakTransactionManager manager, String fieldName) {
    return readManagerField(manager, fieldName) instanceof List<?> list ? list : List.of();
  }

  private static Object readManagerField(KeycloakTransactionManager manager, String name) {
    Object value = readField(manager, name);
    if (value == null && !HAS_WARNED.getAndSet(true)) {
      Log.LOG.warnf(
          "Unsupported transaction manager; the events of any failed commit are published as in"
              + " doubt (class=%s, missing_field=%s)",
          manager.getClass().getName(), name);
    }
    return value;
  }

  /** Returns null if {@code target} has no such field. */
  private static Object readField(Object target, String name) {
    Field field = FIELDS.get(target.getClass()).get(name);
    try {
      return field == null ? null : field.get(target);
    } catch (IllegalAccessException e) {
      throw new IllegalStateException("Cannot read " + field, e);
    }
  }

  private static Map<String, Field> findFields(Class<?> type) {
    Map<String, Field> fields = new HashMap<>();
    for (Class<?> owner = type; owner != null; owner = owner.getSuperclass()) {
      for (Field field : owner.getDeclaredFields()) {
        if (FIELD_NAMES.contains(field.getName()) && field.trySetAccessible()) {
          fields.putIfAbsent(field.getName(), field);
        }
      }
    }
    return fields;
  }
}
