package io.keypulse.bridge;

import static java.lang.invoke.MethodType.methodType;

import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.util.Arrays;
import java.util.List;
import org.keycloak.events.EventType;

/**
 * The only caller of {@link EventType}'s methods. It is an enum in Keycloak 26 and an interface in
 * 27. A compiled call links against only one of the two, and a method handle against both.
 */
public final class EventTypes {
  private static final MethodHandle NAME;
  private static final MethodHandle VALUES;

  static {
    MethodHandles.Lookup lookup = MethodHandles.lookup();
    try {
      NAME = lookup.findVirtual(EventType.class, "name", methodType(String.class));
      VALUES = lookup.findStatic(EventType.class, "values", methodType(EventType[].class));
    } catch (ReflectiveOperationException e) {
      throw new LinkageError("EventType has no name() or values() method", e);
    }
  }

  private EventTypes() {}

  /** Whether providers can register event types, which Keycloak does after every {@code init}. */
  public static boolean isExtensible() {
    return EventType.class.isInterface();
  }

  /** Returns null if {@code type} is null. */
  public static String getName(EventType type) {
    try {
      return type == null ? null : (String) NAME.invokeExact(type);
    } catch (Throwable e) {
      throw new IllegalStateException("EventType.name() failed", e);
    }
  }

  /** In Keycloak 27, the result includes custom types only from {@code postInit} on. */
  public static List<String> getAllNames() {
    EventType[] types;
    try {
      types = (EventType[]) VALUES.invokeExact();
    } catch (Throwable e) {
      throw new IllegalStateException("EventType.values() failed", e);
    }
    return Arrays.stream(types).map(EventTypes::getName).toList();
  }
}
