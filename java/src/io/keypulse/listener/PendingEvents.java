package io.keypulse.listener;

import static io.keypulse.listener.TransactionOutcome.COMMITTED;
import static io.keypulse.listener.TransactionOutcome.IN_DOUBT;
import static io.keypulse.listener.TransactionOutcome.PENDING;
import static io.keypulse.listener.TransactionOutcome.ROLLED_BACK;

import io.keypulse.bridge.Engine;
import io.keypulse.bridge.SnapshotWriter;
import io.keypulse.bridge.StartupException;
import io.keypulse.bridge.TransactionRejectedException;
import io.keypulse.util.Log;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.List;
import java.util.function.Supplier;
import org.keycloak.models.KeycloakSession;
import org.keycloak.models.KeycloakTransaction;
import org.keycloak.models.KeycloakTransactionManager;

/**
 * The events of one Keycloak transaction. They are written to the spool as prepare records just
 * before the database commits, and each record gets one commit marker when the outcome is known.
 *
 * <table>
 *   <caption>The outcome, by what Keycloak calls after completion</caption>
 *   <tr><td>{@code commit()}<td>committed, or in doubt if a write to LDAP then fails
 *   <tr><td>{@code rollback()} without a successful prepare<td>rolled back
 *   <tr><td>{@code rollback()} after a successful prepare<td>that of the JTA transaction
 * </table>
 *
 * <p>Once completion has begun, no participant can be enlisted. An event that arrives then gets a
 * prepare record at once, and shares the outcome of the transaction.
 */
final class PendingEvents {
  /** The engine's error message and {@code docs/guarantees.md} name this limit too. */
  private static final long MAX_TRANSACTION_BYTES = 256 << 20;

  /** A large transaction is stored in chunks, so that no reader has to hold all of it. */
  private static final int CHUNK_BYTES = 1 << 20;

  private static final String ATTRIBUTE = PendingEvents.class.getName();

  private static final class Chunk {
    private final SnapshotWriter events = new SnapshotWriter();
    private int eventCount;
  }

  private final Engine engine;
  private final KeycloakSession session;
  private final KeycloakTransactionManager manager;
  private final Deque<Chunk> chunks = new ArrayDeque<>(1);
  private final List<Long> transactionIds = new ArrayList<>(1);
  private long byteCount;
  private boolean isOverLimit;

  /** True from enlistment until the prepare participant runs or the transaction rolls back. */
  private boolean isBuffering;

  private boolean isPrepared;
  private TransactionOutcome outcome = PENDING;

  private PendingEvents(Engine engine, KeycloakSession session) {
    this.engine = engine;
    this.session = session;
    this.manager = session.getTransactionManager();
  }

  /** A request may have several listeners, so the instance is an attribute of its session. */
  static void add(Engine engine, KeycloakSession session, CapturedEvent event) {
    KeycloakTransactionManager manager = session.getTransactionManager();
    boolean hasCompletionBegun = TransactionInspector.hasCompletionBegun(manager);
    boolean isOpen = manager.isActive() && !hasCompletionBegun;
    // Before 26.7, a session can begin another transaction after its first has completed.
    if (session.getAttribute(ATTRIBUTE) instanceof PendingEvents existing
        && (existing.outcome == PENDING || !isOpen)) {
      existing.addEvent(event);
    } else if (!manager.isActive() && !hasCompletionBegun) {
      publish(engine, event);
    } else {
      PendingEvents created = new PendingEvents(engine, session);
      created.isBuffering = isOpen && created.tryEnlist();
      if (!created.isBuffering) {
        created.followDatabaseOutcome();
      }
      session.setAttribute(ATTRIBUTE, created);
      created.addEvent(event);
    }
  }

  /** Publishes an event that does not depend on the outcome of a transaction. */
  static void publish(Engine engine, CapturedEvent event) {
    engine.publish(serialize(event));
  }

  private static SnapshotWriter serialize(CapturedEvent event) {
    SnapshotWriter writer = new SnapshotWriter();
    event.writeTo(writer);
    return writer;
  }

  private boolean tryEnlist() {
    try {
      manager.enlistAfterCompletion(new CompletionParticipant());
      manager.enlistPrepare(new PrepareParticipant());
      return true;
    } catch (IllegalStateException alreadyCompleted) {
      return false;
    }
  }

  /** Without participants, closing the session is the only callback that follows completion. */
  private void followDatabaseOutcome() {
    outcome = TransactionInspector.getDatabaseOutcome(manager);
    if (outcome == PENDING) {
      completeOnClose(() -> TransactionInspector.getDatabaseOutcome(manager));
    }
  }

  private void addEvent(CapturedEvent event) {
    if (isBuffering) {
      appendToChunk(event);
    } else if (outcome == COMMITTED) {
      publish(engine, event);
    } else if (outcome != ROLLED_BACK) {
      transactionIds.add(engine.prepareBypassingQuota(serialize(event)));
      if (outcome == IN_DOUBT) {
        reportOutcome();
      }
    }
  }

  private void appendToChunk(CapturedEvent event) {
    if (chunks.isEmpty() || chunks.getLast().events.getLength() >= CHUNK_BYTES) {
      chunks.addLast(new Chunk());
    }
    if (byteCount > MAX_TRANSACTION_BYTES) {
      isOverLimit = true;
      event.flags |= SnapshotWriter.TRANSACTION_TOO_LARGE;
    }
    Chunk chunk = chunks.getLast();
    int previousLength = chunk.events.getLength();
    event.writeTo(chunk.events);
    chunk.eventCount++;
    byteCount += chunk.events.getLength() - previousLength;
  }

  private void prepareChunks() {
    isBuffering = false;
    // The last chunk carries the limit flag. If it is rejected, no other chunk has to be written.
    long lastId = isOverLimit ? prepareChunk(chunks.removeLast()) : Engine.NO_TRANSACTION;
    try {
      while (!chunks.isEmpty()) {
        transactionIds.add(prepareChunk(chunks.removeFirst()));
      }
    } finally {
      if (lastId != Engine.NO_TRANSACTION) {
        transactionIds.add(lastId);
      }
    }
    isPrepared = true;
  }

  /** An exception from here rolls the change back, so only a deliberate rejection propagates. */
  private long prepareChunk(Chunk chunk) {
    try {
      return engine.prepare(chunk.events);
    } catch (TransactionRejectedException | StartupException rejection) {
      throw rejection;
    } catch (Throwable error) {
      engine.reportLostEvents(chunk.eventCount, error);
      return Engine.NO_TRANSACTION;
    }
  }

  private void handleCommit() {
    List<KeycloakTransaction> ldapParticipants = TransactionInspector.findLdapParticipants(manager);
    if (ldapParticipants.isEmpty()) {
      complete(COMMITTED);
    } else {
      // They may run after this participant.
      completeOnClose(() ->
          ldapParticipants.stream().anyMatch(KeycloakTransaction::isActive) ? IN_DOUBT : COMMITTED);
    }
  }

  /** Keycloak also calls {@code rollback()} when the database has, or may have, committed. */
  private void handleRollback() {
    TransactionOutcome result =
        isPrepared ? TransactionInspector.getDatabaseOutcome(manager) : ROLLED_BACK;
    if (result == COMMITTED && !TransactionInspector.findLdapParticipants(manager).isEmpty()) {
      // The database has the change, and LDAP will not get it.
      result = IN_DOUBT;
    }
    complete(result);
  }

  private void completeOnClose(Supplier<TransactionOutcome> getOutcome) {
    session.enlistForClose(() -> runGuarded(() -> complete(getOutcome.get())));
  }

  private void complete(TransactionOutcome result) {
    outcome = result == PENDING ? IN_DOUBT : result;
    isBuffering = false;
    chunks.clear();
    reportOutcome();
  }

  private void reportOutcome() {
    for (long transactionId : transactionIds) {
      if (transactionId == Engine.NO_TRANSACTION) {
        continue;
      }
      switch (outcome) {
        case COMMITTED -> engine.commit(transactionId);
        case ROLLED_BACK -> engine.rollback(transactionId);
        default -> engine.markInDoubt(transactionId);
      }
    }
    transactionIds.clear();
  }

  /** No event is lost here: a prepare record without a marker times out as in doubt. */
  private static void runGuarded(Runnable completion) {
    try {
      completion.run();
    } catch (Throwable error) {
      Log.reportInternalError("cannot write a commit marker", error);
    }
  }

  private abstract class Participant implements KeycloakTransaction {
    @Override
    public void begin() {}

    @Override
    public void setRollbackOnly() {}

    @Override
    public boolean getRollbackOnly() {
      return false;
    }

    @Override
    public boolean isActive() {
      return outcome == PENDING;
    }
  }

  private final class PrepareParticipant extends Participant {
    @Override
    public void commit() {
      prepareChunks();
    }

    /** Keycloak never calls this on a prepare participant. */
    @Override
    public void rollback() {}
  }

  private final class CompletionParticipant extends Participant {
    @Override
    public void commit() {
      runGuarded(PendingEvents.this::handleCommit);
    }

    @Override
    public void rollback() {
      runGuarded(PendingEvents.this::handleRollback);
    }
  }
}
