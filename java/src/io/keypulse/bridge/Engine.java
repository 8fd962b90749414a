package io.keypulse.bridge;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import io.keypulse.util.Log;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.ref.Cleaner;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import org.keycloak.util.JsonSerialization;

/** The Rust engine of one Keycloak process. */
public final class Engine {
  /** The result of a prepare if no route matches any of its events. */
  public static final long NO_TRANSACTION = 0;

  private static final Cleaner CLEANER = Cleaner.create();

  /** The bits of {@link Native#matchRealm}. */
  private static final int OWN_ROUTE = 1;

  private static final int KETE_ROUTE = 2;

  private record VersionedInfo(long generation, EngineInfo info) {}

  private final int handle;

  /** Events may arrive after {@link #stop}, so the spool stays open until this is unreachable. */
  private final Cleaner.Cleanable cleanable;

  private final AtomicLong lostEventCount = new AtomicLong();
  private volatile VersionedInfo cachedInfo;
  private volatile boolean isStarted;
  private volatile boolean isStopped;

  /** Throws {@link StartupException} if the configuration is invalid. */
  public Engine(EngineInput input) {
    NativeLoader.load(Path.of(input.home()), input.getSpoolDirectories());
    LogForwarder.updateLevel();
    int newHandle = Native.configure(toJson(input));
    handle = newHandle;
    cleanable = CLEANER.register(this, () -> Native.release(newHandle));
    reloadInfo();
  }

  /** A JSON array with the key, help text, default and secrecy of each option. */
  public static JsonNode getOptionMetadata() {
    NativeLoader.load(EngineInput.getKeycloakHome(), List.of());
    return parseJson(Native.getOptionMetadata(), JsonNode.class);
  }

  /** Returns the same instance until the configuration is reloaded. */
  public EngineInfo getInfo() {
    VersionedInfo cached = cachedInfo;
    return cached.generation() == Native.getGeneration(handle) ? cached.info() : reloadInfo();
  }

  /** The last result of {@link #getInfo}. It makes no native call, and so cannot fail. */
  public EngineInfo getCachedInfo() {
    return cachedInfo.info();
  }

  /** Opens the spool and starts the routes, unless that is done. */
  public void start() {
    if (!isStarted) {
      EngineInfo info = getInfo();
      if (info.needsTrustAnchors() || info.isReloadable()) {
        setRuntimeSecret("trust-anchors", TrustAnchors.exportPem());
      }
      Native.start(handle);
      isStarted = true;
    }
  }

  public boolean isRunning() {
    return isStarted && !isStopped;
  }

  public void setRuntimeSecret(String name, String value) {
    Native.setRuntimeSecret(handle, name.getBytes(UTF_8), value.getBytes(UTF_8));
  }

  public boolean hasOwnRouteFor(String realm) {
    return (Native.matchRealm(handle, realm.getBytes(UTF_8)) & OWN_ROUTE) != 0;
  }

  public boolean hasKeteRouteFor(String realm) {
    return (Native.matchRealm(handle, realm.getBytes(UTF_8)) & KETE_ROUTE) != 0;
  }

  public int matchRoutes(SnapshotWriter probe) {
    return Native.matchRoutes(handle, probe.getBytes(), probe.getLength());
  }

  /**
   * Writes a prepare record and returns its transaction id, which must get one commit marker.
   * Throws {@link TransactionRejectedException} if the spool is full.
   */
  public long prepare(SnapshotWriter events) {
    start();
    return Native.prepare(handle, events.getBytes(), events.getLength(), false);
  }

  /** As {@link #prepare}, for a transaction that can no longer be rejected. */
  public long prepareBypassingQuota(SnapshotWriter events) {
    start();
    return Native.prepare(handle, events.getBytes(), events.getLength(), true);
  }

  public void commit(long transactionId) {
    Native.commit(handle, transactionId);
  }

  public void rollback(long transactionId) {
    Native.rollback(handle, transactionId);
  }

  public void markInDoubt(long transactionId) {
    Native.markInDoubt(handle, transactionId);
  }

  public void publish(SnapshotWriter events) {
    start();
    Native.publish(handle, events.getBytes(), events.getLength());
  }

  /** Counts events that a panic or a Java error has kept from reaching the spool. */
  public void reportLostEvents(int eventCount, Throwable error) {
    lostEventCount.addAndGet(eventCount);
    Log.reportInternalError("events were dropped before they reached the spool", error);
  }

  public long getLostEventCount() {
    return lostEventCount.get();
  }

  /** Counting the backlogs reads the disk. */
  public JsonNode getStatus(boolean withBacklogs) {
    return parseJson(Native.getStatus(handle, withBacklogs), JsonNode.class);
  }

  /** Ends delivery. The spool still accepts events. */
  public void stop() {
    isStopped = true;
    Native.stop(handle);
    LogForwarder.flush();
  }

  /** Closes and unlocks the spool at once. No other method may be called afterwards. */
  public void release() {
    isStopped = true;
    cleanable.clean();
  }

  private synchronized EngineInfo reloadInfo() {
    // The generation is read first, so that a concurrent reload causes another refresh.
    long generation = Native.getGeneration(handle);
    if (cachedInfo == null || cachedInfo.generation() != generation) {
      EngineInfo info = parseJson(Native.getInfo(handle), EngineInfo.class);
      cachedInfo = new VersionedInfo(generation, info);
    }
    return cachedInfo.info();
  }

  private static <T> T parseJson(byte[] json, Class<T> type) {
    try {
      return JsonSerialization.readValue(json, type);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  private static byte[] toJson(EngineInput input) {
    try {
      return JsonSerialization.writeValueAsBytes(input);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
