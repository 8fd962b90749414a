package io.keypulse.bridge;

/** The configuration is invalid, or the native library or the spool cannot be opened. */
public final class StartupException extends RuntimeException {
  private static final long serialVersionUID = 1L;

  /** Also called through JNI. {@code message} names the cause, so there is no stack trace. */
  public StartupException(String message) {
    super(message, null, false, false);
  }
}
