package io.keypulse.testbed;

import jakarta.transaction.Status;
import jakarta.transaction.Synchronization;
import jakarta.transaction.Transaction;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import javax.transaction.xa.XAException;
import javax.transaction.xa.XAResource;

/** A database transaction that reports failures as Narayana does with a connection from Agroal. */
public final class FakeJtaTransaction implements Transaction {
  final List<Runnable> flushTasks = new ArrayList<>();

  private final List<Throwable> deferredThrowables = new ArrayList<>();
  private String commitSqlState;
  private int status = Status.STATUS_ACTIVE;

  /** Makes {@code Connection.commit()} throw. The status is then always "rolled back". */
  public void failCommitWith(String sqlState) {
    commitSqlState = sqlState;
  }

  public List<Throwable> getDeferredThrowables() {
    return deferredThrowables;
  }

  @Override
  public void commit() {
    try {
      flushTasks.forEach(Runnable::run);
    } catch (RuntimeException error) {
      rollback();
      throw error;
    }
    if (commitSqlState != null) {
      XAException failure = new XAException(XAException.XA_RBROLLBACK);
      failure.initCause(new SQLException("COMMIT failed", commitSqlState));
      deferredThrowables.add(failure);
    }
    if (commitSqlState != null || status == Status.STATUS_MARKED_ROLLBACK) {
      rollback();
      throw new IllegalStateException("Could not commit the transaction");
    }
    status = Status.STATUS_COMMITTED;
  }

  @Override
  public void rollback() {
    status = Status.STATUS_ROLLEDBACK;
  }

  @Override
  public void setRollbackOnly() {
    status = Status.STATUS_MARKED_ROLLBACK;
  }

  @Override
  public int getStatus() {
    return status;
  }

  @Override
  public boolean enlistResource(XAResource resource) {
    throw new UnsupportedOperationException();
  }

  @Override
  public boolean delistResource(XAResource resource, int flag) {
    throw new UnsupportedOperationException();
  }

  @Override
  public void registerSynchronization(Synchronization synchronization) {
    throw new UnsupportedOperationException();
  }
}
