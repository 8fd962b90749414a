package io.keypulse.testbed;

import jakarta.transaction.Status;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.keycloak.models.AbstractKeycloakTransaction;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.KeycloakTransaction;
import org.keycloak.models.KeycloakTransactionManager;
import org.keycloak.models.RealmProvider;
import org.keycloak.provider.Provider;

/**
 * A session and its transaction, with the phases, error handling and field names of Keycloak's
 * {@code DefaultKeycloakTransactionManager}. Every look-up fails unless {@link #realms} is set.
 */
public final class FakeTransactionManager implements KeycloakTransactionManager {
  public final KeycloakSession session;
  public RealmProvider realms;

  /** Before 26.7, Keycloak lets a participant enlist during completion, which breaks the loop. */
  public boolean rejectsLateEnlistment = true;

  private final Map<Object, Object> attributes = new HashMap<>();
  private final List<Provider> closeables = new ArrayList<>();
  private final List<KeycloakTransaction> prepare = new ArrayList<>();
  private final List<KeycloakTransaction> transactions = new ArrayList<>();
  private final List<KeycloakTransaction> afterCompletion = new ArrayList<>();
  private FakeJtaTransaction database;
  private boolean isActive;
  private boolean completed;

  public FakeTransactionManager() {
    session =
        (KeycloakSession)
            Proxy.newProxyInstance(
                getClass().getClassLoader(),
                new Class<?>[] {KeycloakSession.class},
                (proxy, method, arguments) -> callSession(method.getName(), arguments));
    begin();
  }

  /** Makes this the session of a new request. */
  @Override
  public void begin() {
    attributes.clear();
    closeables.clear();
    prepare.clear();
    transactions.clear();
    afterCompletion.clear();
    database = new FakeJtaTransaction();
    transactions.add(new JtaWrapper(database));
    isActive = true;
    completed = false;
  }

  public FakeJtaTransaction getDatabase() {
    return database;
  }

  /** Every participant of a phase is called, even if an earlier one has thrown. */
  @Override
  public void commit() {
    if (completed) {
      return;
    }
    completed = true;
    RuntimeException error = commitAll(prepare);
    if (error != null) {
      rollBackAll(transactions);
    } else {
      error = commitAll(transactions);
    }
    if (error != null) {
      rollBackAll(afterCompletion);
    } else {
      error = commitAll(afterCompletion);
    }
    isActive = false;
    if (error != null) {
      throw error;
    }
  }

  @Override
  public void rollback() {
    if (completed) {
      return;
    }
    completed = true;
    rollBackAll(transactions);
    rollBackAll(afterCompletion);
    isActive = false;
  }

  /** As {@code KeycloakSession.close()}. */
  public void closeSession() {
    try {
      if (getRollbackOnly()) {
        rollback();
      } else {
        commit();
      }
    } finally {
      closeables.forEach(Provider::close);
    }
  }

  /**
   * Runs {@code work} before the database commits, as Hibernate's flush. An exception rolls back.
   */
  public void runDuringCommit(Runnable work) {
    database.flushTasks.add(work);
  }

  public static KeycloakTransaction createParticipant(Runnable onCommit, Runnable onRollback) {
    return new AbstractKeycloakTransaction() {
      @Override
      protected void commitImpl() {
        onCommit.run();
      }

      @Override
      protected void rollbackImpl() {
        onRollback.run();
      }
    };
  }

  @Override
  public void enlist(KeycloakTransaction participant) {
    addParticipant(transactions, participant);
  }

  @Override
  public void enlistPrepare(KeycloakTransaction participant) {
    addParticipant(prepare, participant);
  }

  @Override
  public void enlistAfterCompletion(KeycloakTransaction participant) {
    addParticipant(afterCompletion, participant);
  }

  @Override
  public boolean isActive() {
    return isActive;
  }

  @Override
  public void setRollbackOnly() {
    database.setRollbackOnly();
  }

  @Override
  public boolean getRollbackOnly() {
    return database.getStatus() == Status.STATUS_MARKED_ROLLBACK;
  }

  @Override
  public JTAPolicy getJTAPolicy() {
    return JTAPolicy.REQUIRES_NEW;
  }

  @Override
  public void setJTAPolicy(JTAPolicy policy) {
    throw new UnsupportedOperationException();
  }

  private Object callSession(String method, Object[] arguments) {
    return switch (method) {
      case "getTransactionManager" -> this;
      case "getAttribute" -> attributes.get(arguments[0]);
      case "setAttribute" -> attributes.put(arguments[0], arguments[1]);
      case "enlistForClose" -> closeables.add((Provider) arguments[0]);
      case "realms" -> realms;
      default -> throw new UnsupportedOperationException(method);
    };
  }

  private void addParticipant(List<KeycloakTransaction> phase, KeycloakTransaction participant) {
    if (completed && rejectsLateEnlistment) {
      throw new IllegalStateException("Transaction already completed");
    } else if (isActive && !participant.isActive()) {
      participant.begin();
    }
    phase.add(participant);
  }

  /** Returns the first exception, or null. */
  private static RuntimeException commitAll(List<KeycloakTransaction> phase) {
    RuntimeException first = null;
    for (KeycloakTransaction participant : phase) {
      try {
        participant.commit();
      } catch (RuntimeException error) {
        first = first == null ? error : first;
      }
    }
    return first;
  }

  private static void rollBackAll(List<KeycloakTransaction> phase) {
    for (KeycloakTransaction participant : phase) {
      try {
        participant.rollback();
      } catch (RuntimeException ignored) {
        // Keycloak does not report it to the caller either.
      }
    }
  }

  /** As {@code JtaTransactionWrapper}, whose field has this name. */
  private static final class JtaWrapper extends AbstractKeycloakTransaction {
    private final FakeJtaTransaction ut;

    JtaWrapper(FakeJtaTransaction transaction) {
      ut = transaction;
      state = TransactionState.STARTED;
    }

    @Override
    protected void commitImpl() {
      ut.commit();
    }

    @Override
    protected void rollbackImpl() {
      ut.rollback();
    }
  }
}
