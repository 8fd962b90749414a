package io.keypulse.bridge;

/**
 * The exports of {@code rust/bridge}. Text is UTF-8. A Rust panic arrives as a RuntimeException.
 */
public final class Native {
  private Native() {}

  static native byte[] getVersion();

  public static native byte[] getOptionMetadata();

  static native byte[] pollLogLines(int timeoutMillis);

  static native void setDebugLogging(boolean isEnabled);

  static native int configure(byte[] input);

  public static native byte[] getInfo(int handle);

  /** Changes when a reload has changed the routes or the result of {@link #getInfo}. */
  public static native long getGeneration(int handle);

  static native void setRuntimeSecret(int handle, byte[] name, byte[] value);

  public static native void start(int handle);

  static native int matchRealm(int handle, byte[] realm);

  public static native int matchRoutes(int handle, byte[] snapshots, int length);

  public static native byte[] findSubjectUserId(byte[] snapshots, int length);

  /** Returns the transaction id, or 0 if no route matches any of the events. */
  public static native long prepare(
      int handle, byte[] snapshots, int length, boolean bypassesQuota);

  public static native void commit(int handle, long transactionId);

  public static native void rollback(int handle, long transactionId);

  public static native void markInDoubt(int handle, long transactionId);

  public static native void publish(int handle, byte[] snapshots, int length);

  public static native byte[] getStatus(int handle, boolean withBacklogs);

  public static native void stop(int handle);

  static native void release(int handle);
}
