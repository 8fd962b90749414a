package io.keypulse.util;

import java.time.Duration;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** Background threads, none of which keeps the JVM alive. */
public final class Threads {
  private Threads() {}

  public static void startDaemon(String name, Runnable task) {
    Thread thread = new Thread(task, name);
    thread.setDaemon(true);
    thread.setUncaughtExceptionHandler(
        (failed, error) -> Log.LOG.errorf(error, "Background thread failed (thread=%s)", name));
    thread.start();
  }

  /** Repeats {@code task} while {@code shouldRun} is true, also after it has thrown. */
  public static void startPeriodic(
      String name, Duration interval, BooleanSupplier shouldRun, Runnable task) {
    startDaemon(
        name,
        () -> {
          while (shouldRun.getAsBoolean()) {
            try {
              task.run();
            } catch (Throwable error) {
              Log.reportInternalError("the periodic task " + name + " failed", error);
            }
            LockSupport.parkNanos(interval.toNanos());
          }
        });
  }
}
