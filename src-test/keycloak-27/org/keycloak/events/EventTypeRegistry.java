package org.keycloak.events;

import java.util.LinkedHashMap;
import java.util.Map;

/** Keycloak adds the custom types after every provider's init, and before any postInit. */
public final class EventTypeRegistry {
  static final Map<String, EventType> TYPES = new LinkedHashMap<>();

  static {
    for (EventType type : BuiltinEventType.values()) {
      TYPES.put(type.name(), type);
    }
  }

  /** A custom type need not be an enum. */
  private record CustomEventType(String name) implements EventType {}

  private EventTypeRegistry() {}

  public static void registerCustomType(String name) {
    TYPES.put(name, new CustomEventType(name));
  }
}
