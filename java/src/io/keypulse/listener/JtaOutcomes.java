package io.keypulse.listener;

import io.keypulse.util.Log;
import jakarta.transaction.Status;
import jakarta.transaction.SystemException;
import jakarta.transaction.Transaction;
import java.sql.SQLException;
import java.util.List;

/**
 * Reads the outcome of a JTA transaction.
 *
 * <p>The status alone is not enough. Agroal reports every exception from {@code
 * Connection.commit()} as {@code XA_RBROLLBACK}, so the status is {@code STATUS_ROLLEDBACK} even if
 * the database has committed and only its reply was lost. Narayana keeps such exceptions as the
 * transaction's "deferred throwables". A failure before {@code COMMIT}, such as a constraint
 * violation in Hibernate's flush, leaves none.
 */
final class JtaOutcomes {
  private static final int MAX_CAUSE_DEPTH = 16;

  private JtaOutcomes() {}

  static TransactionOutcome getOutcome(Transaction transaction) {
    try {
      int status = transaction.getStatus();
      if (isPending(status)) {
        return TransactionOutcome.PENDING;
      }
      for (Object failure : getResourceFailures(transaction)) {
        if (!isConfirmedRollback((Throwable) failure)) {
          return TransactionOutcome.IN_DOUBT;
        }
      }
      return switch (status) {
        case Status.STATUS_COMMITTED -> TransactionOutcome.COMMITTED;
        case Status.STATUS_ROLLEDBACK -> TransactionOutcome.ROLLED_BACK;
        default -> TransactionOutcome.IN_DOUBT;
      };
    } catch (SystemException | ReflectiveOperationException e) {
      Log.LOG.debug("Cannot read the outcome of the JTA transaction", e);
      return TransactionOutcome.IN_DOUBT;
    }
  }

  private static boolean isPending(int status) {
    return status != Status.STATUS_COMMITTED
        && status != Status.STATUS_ROLLEDBACK
        && status != Status.STATUS_UNKNOWN
        && status != Status.STATUS_NO_TRANSACTION;
  }

  /** Narayana is no API of Keycloak, so the provider does not link against it. */
  private static List<?> getResourceFailures(Transaction transaction)
      throws ReflectiveOperationException {
    return (List<?>) transaction.getClass().getMethod("getDeferredThrowables").invoke(transaction);
  }

  /**
   * Whether the database replied to {@code COMMIT} with a rollback: SQLSTATE class 23 (a deferred
   * constraint) or 40 (transaction rollback), except 40003 (statement completion unknown).
   */
  private static boolean isConfirmedRollback(Throwable failure) {
    Throwable cause = failure;
    for (int depth = 0; cause != null && depth < MAX_CAUSE_DEPTH; depth++) {
      if (cause instanceof SQLException sqlError && sqlError.getSQLState() != null) {
        String state = sqlError.getSQLState();
        return state.startsWith("23") || state.startsWith("40") && !state.equals("40003");
      }
      cause = cause.getCause();
    }
    return false;
  }
}
