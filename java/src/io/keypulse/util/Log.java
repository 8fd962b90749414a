package io.keypulse.util;

import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.jboss.logging.Logger;

/** The provider's log category. Messages have the form {@code Text (field=value, ...)}. */
public final class Log {
  public static final Logger LOG = Logger.getLogger("io.keypulse");

  private static final long REPORT_INTERVAL_NANOS = TimeUnit.SECONDS.toNanos(10);
  private static final AtomicLong ERROR_COUNT = new AtomicLong();
  private static final AtomicLong NEXT_REPORT_NANOS = new AtomicLong(System.nanoTime());

  private Log() {}

  /** Logs at most one error in 10 s, since a bug may affect every request. */
  public static void reportInternalError(String message, Throwable error) {
    long count = ERROR_COUNT.incrementAndGet();
    long now = System.nanoTime();
    long due = NEXT_REPORT_NANOS.get();
    if (now - due >= 0 && NEXT_REPORT_NANOS.compareAndSet(due, now + REPORT_INTERVAL_NANOS)) {
      LOG.errorf(error, "Internal error in Keypulse: %s (errors_since_start=%d)", message, count);
    }
  }
}
