package io.keypulse.bridge;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.Map;

/**
 * Serializes events, each with a length prefix. {@code rust/event/src/event.rs} gives the layout.
 */
public final class SnapshotWriter {
  public static final int ADMIN = 1;
  public static final int HAS_AUTH_DETAILS = 1 << 1;
  public static final int DECLARES_DETAILS = 1 << 2;
  public static final int DECLARES_RESOURCE_ID = 1 << 3;
  public static final int INCLUDE_REPRESENTATION = 1 << 4;
  public static final int REALM_NOT_ENABLED = 1 << 5;
  public static final int CLIENT_EXISTS = 1 << 6;
  public static final int EVENT_TOO_LARGE = 1 << 7;
  public static final int TRANSACTION_TOO_LARGE = 1 << 8;

  /** The fields that Java writes. A Rust test compares the tags with those of {@code field.rs}. */
  public enum Field {
    ID(0),
    TYPE(1),
    REALM_ID(2),
    REALM_NAME(3),
    CLIENT_ID(4),
    USER_ID(5),
    IP_ADDRESS(6),
    SESSION_ID(7),
    ERROR(8),
    DETAILS(9),
    AUTH_REALM_ID(10),
    AUTH_REALM_NAME(11),
    RESOURCE_TYPE(12),
    RESOURCE_TYPE_AS_STRING(13),
    OPERATION(14),
    RESOURCE_PATH(15),
    RESOURCE_ID(16),
    REPRESENTATION(17),
    CLIENT_NAME(18),
    TRACE_PARENT(19),
    USER(20),
    SUBJECT_USER_ID(24),
    ACTOR_USER_ID(25);

    private final byte tag;

    Field(int tag) {
      this.tag = (byte) tag;
    }
  }

  private static final VarHandle SHORT =
      MethodHandles.byteArrayViewVarHandle(short[].class, ByteOrder.LITTLE_ENDIAN);
  private static final VarHandle INT =
      MethodHandles.byteArrayViewVarHandle(int[].class, ByteOrder.LITTLE_ENDIAN);
  private static final VarHandle LONG =
      MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);
  private static final int MAX_VARINT = 5;

  /** The length of a field of pairs is filled in afterwards, as a varint of this width. */
  private static final int PADDED_VARINT = 4;

  /** Bytes reserved for an event's tags, lengths, time, type and realm. */
  private static final int OVERHEAD = 128;

  private static final byte[] EMPTY = {};

  private byte[] bytes = EMPTY;

  /** The end of the last complete event. The next event overwrites a partially written one. */
  private int length;

  private int position;

  public byte[] getBytes() {
    return bytes;
  }

  public int getLength() {
    return length;
  }

  /** The size of the event being written. */
  public int getCurrentEventSize() {
    return position - length;
  }

  /** Sizes the buffer for the first event, to avoid reallocation. */
  public void preallocate(int characters) {
    if (bytes == EMPTY) {
      bytes = new byte[characters + OVERHEAD];
    }
  }

  public SnapshotWriter beginEvent(int flags, long time) {
    position = length;
    ensureCapacity(Integer.BYTES + Short.BYTES + Long.BYTES);
    SHORT.set(bytes, position + Integer.BYTES, (short) flags);
    LONG.set(bytes, position + Integer.BYTES + Short.BYTES, time);
    position += Integer.BYTES + Short.BYTES + Long.BYTES;
    return this;
  }

  public SnapshotWriter writeText(Field field, String value) {
    if (value != null) {
      ensureCapacity(1);
      bytes[position++] = field.tag;
      writeString(value, 0);
    }
    return this;
  }

  public SnapshotWriter writePairs(Field field, Iterable<Map.Entry<String, String>> pairs) {
    if (pairs != null) {
      ensureCapacity(1 + PADDED_VARINT);
      bytes[position] = field.tag;
      position += 1 + PADDED_VARINT;
      int start = position;
      for (Map.Entry<String, String> pair : pairs) {
        writeString(String.valueOf(pair.getKey()), 0);
        String value = pair.getValue();
        writeString(value == null ? "" : value, value == null ? 0 : 1);
      }
      for (int i = 0; i < PADDED_VARINT; i++) {
        int more = i < PADDED_VARINT - 1 ? 0x80 : 0;
        bytes[start - PADDED_VARINT + i] = (byte) ((position - start) >>> (7 * i) & 0x7f | more);
      }
    }
    return this;
  }

  public SnapshotWriter endEvent() {
    INT.set(bytes, length, getCurrentEventSize() - Integer.BYTES);
    length = position;
    return this;
  }

  /** Half of a surrogate pair has no UTF-8 form, and becomes a question mark. */
  private void writeString(String text, int lengthOffset) {
    byte[] encoded = text.getBytes(UTF_8);
    ensureCapacity(MAX_VARINT + encoded.length);
    int rest = encoded.length + lengthOffset;
    for (; rest >= 0x80; rest >>>= 7) {
      bytes[position++] = (byte) (rest | 0x80);
    }
    bytes[position++] = (byte) rest;
    System.arraycopy(encoded, 0, bytes, position, encoded.length);
    position += encoded.length;
  }

  private void ensureCapacity(int more) {
    if (position + more > bytes.length) {
      bytes =
          Arrays.copyOf(
              bytes,
              Math.max(
                  position + more + 512, Math.min(2 * bytes.length, bytes.length + (1 << 20))));
    }
  }
}
