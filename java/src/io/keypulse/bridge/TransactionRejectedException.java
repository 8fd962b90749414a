package io.keypulse.bridge;

/** The spool cannot store a transaction's events, so the transaction must roll back. */
public final class TransactionRejectedException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /** Called through JNI. {@code message} names the cause, so there is no stack trace. */
  TransactionRejectedException(String message) {
    super(message, null, false, false);
  }
}
