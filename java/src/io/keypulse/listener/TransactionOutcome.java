package io.keypulse.listener;

/** What became of the change that a transaction's events describe. */
enum TransactionOutcome {
  /** The database transaction has not completed. */
  PENDING,
  COMMITTED,
  ROLLED_BACK,
  /** The change may be stored, in whole or in part. Its events get {@code indoubt=true}. */
  IN_DOUBT
}
