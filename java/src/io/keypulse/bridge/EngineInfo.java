package io.keypulse.bridge;

import java.util.List;
import java.util.Map;
import java.util.Set;

/** What Java must know about one generation of the configuration. Rust writes it as JSON. */
public record EngineInfo(
    Map<String, String> routes,
    List<String> warnings,
    boolean allRealms,
    boolean hasOwnRoutes,
    boolean hasKeteRoutes,
    boolean hasFilters,
    boolean hasSpool,
    boolean isReloadable,
    List<String> userFields,
    boolean needsTrustAnchors,
    List<InternalClient> internalClients,
    Set<String> oauthClients,
    String oauthMarker) {

  public record InternalClient(String realm, String clientId, String supply) {}
}
